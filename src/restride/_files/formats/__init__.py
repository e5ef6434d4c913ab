"""One adapter for each format, which alone imports that format's library.

An adapter has a `Reader`, whose sources carry a `Description`. A reader of a format with groups is
also a `GroupReader`. If the format can be written, the adapter also has these:

- `create`, a context that gives the array to write into, and publishes it at its end;
- `CODECS`, the compressions that it knows;
- `KEEPS`, the `Part`s of a description that it writes. The caller warns of the other parts, and
  decodes or refuses values that depend on them. The adapter tells `Result.lose` of anything else
  that it leaves out, and raises `needs_decode` if the values would lose their meaning;
- `require_replaceable(path, *names)`, which refuses an existing file that holds any array but
  those named, and raises `WrongFormatError` if it is not of this format.

The adapter of a format that `holds_several` arrays has `create_several(Archive)` too. That context
gives a `Create`, which is called for one array after another, and publishes the file at its end.
"""
