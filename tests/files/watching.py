"""Notes the calls of a function, which still runs."""


def record(monkeypatch, owner, method, note=lambda *_: None):
    notes, original = [], getattr(owner, method)

    def noting(*arguments, **options):
        notes.append(note(*arguments))
        return original(*arguments, **options)

    monkeypatch.setattr(owner, method, noting)
    return notes
