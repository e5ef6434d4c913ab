"""The stock of common functions: it is used, it is current, and any fault in it is a miss."""

from pathlib import Path

import pytest

import restride as rs
from tests.support import internals
from tests.support.arrays import assert_same, random_array
from tests.support.internals import stock
from tests.support.processes import READ_ONLY, run_script

TARGETS = ["avx512", "avx2", "neon"]
has_stock = pytest.mark.skipif(internals.host().target not in TARGETS, reason="no stock for this")


@has_stock
@pytest.mark.parametrize("threads", ["1", "2"])
@pytest.mark.parametrize("library", ["numpy", "torch", "numpy on avx2"])
def test_common_calls_need_only_the_stock(library, threads, tmp_path):
    library, _, isa = library.partition(" on ")
    if isa and internals.host().target != "avx512":
        pytest.skip("the processor has no lower set with a stock")
    settings = {"JIT": "", "ISA": isa, "NUM_THREADS": threads, "CACHE_DIR": str(tmp_path)}
    script = f"from tests import first_calls; first_calls.main({library!r})"
    printed = run_script(script, **{f"RESTRIDE_{name}": text for name, text in settings.items()})
    assert "lines ran stocked" in printed
    assert not list(tmp_path.iterdir())


def test_a_second_process_finds_the_rest_on_disk(tmp_path):
    script = """
        internals.simulate_time(internals.FOR_GOOD, line=5)
        x = np.arange(7 * 400 * 500).astype("u1").view("V7").reshape(400, 500)
        assert any(internals.generates(lambda: rs.transpose(x)) for _ in range(300))
        print(rs.transpose(x).tobytes() == x.T.tobytes(), internals.heavy_modules())
    """
    settings = {"RESTRIDE_CACHE_DIR": str(tmp_path), "RESTRIDE_JIT": ""}
    assert run_script(script, **settings) == "True ['llvmlite', 'emitters']"
    assert run_script(script, **settings) == "True []"


@has_stock
def test_the_stock_serves_a_read_only_home(tmp_path):
    script = f"""{READ_ONLY}
    print(large_call_is_right(), list(internals.route_counts()), internals.heavy_modules())
    """
    printed = run_script(script, HOME=str(tmp_path), XDG_CACHE_HOME="", RESTRIDE_CACHE_DIR="")
    assert printed == "True ['examined'] []"


FUNCTIONS = {"first": bytes(range(40)), "second": b"\0code\0", "third": bytes(99)}


@pytest.fixture
def stock_file(monkeypatch, tmp_path):
    """Replaces the host's stock by these bytes, or by nothing."""

    def replace(content):
        path = Path(stock.path_of(internals.host().target))
        assert path.parent == tmp_path
        path.unlink(missing_ok=True) if content is None else path.write_bytes(content)
        internals.forget_stock()

    monkeypatch.setattr(stock, "FOLDER", str(tmp_path))
    yield replace
    internals.forget_stock()


def found():
    return {name: stock.load(internals.host().target, name) for name in (*FUNCTIONS, "fourth")}


def test_no_truncation_and_no_altered_byte_gives_other_code(stock_file):
    stock_file(whole := stock.packed(FUNCTIONS))
    assert found() == FUNCTIONS | {"fourth": None}
    for at in range(len(whole)):
        stock_file(whole[:at])
        assert None in [found()[name] for name in FUNCTIONS]
        altered = [whole[:at] + bytes([whole[at] ^ bit]) + whole[at + 1 :] for bit in (1, 8, 255)]
        for damaged in (whole[:at], *altered):
            stock_file(damaged)
            assert all(code in (None, FUNCTIONS.get(name)) for name, code in found().items())


def test_an_upgrade_under_a_running_program_is_a_miss(stock_file, monkeypatch):
    with monkeypatch.context() as patch:
        internals.pretend_other_generator(patch)
        newer = stock.packed(FUNCTIONS)
    stock_file(stock.packed(FUNCTIONS))
    assert found()["first"]
    Path(stock.path_of(internals.host().target)).write_bytes(newer)
    assert set(found().values()) == {None}


DAMAGE = {
    "none": lambda whole: whole,
    "missing": lambda whole: None,
    "empty": lambda whole: b"",
    "truncated": lambda whole: whole[:100],
    "stale": lambda whole: bytes([whole[0] ^ 1]) + whole[1:],
    "altered": lambda whole: whole[:8] + bytes(b ^ (n % 50 == 0) for n, b in enumerate(whole[8:])),
}


@has_stock
@pytest.mark.parametrize("damage", DAMAGE)
def test_a_damaged_stock_gives_right_results(damage, monkeypatch, request, tmp_path):
    whole = Path(stock.path_of(internals.host().target)).read_bytes()
    request.getfixturevalue("stock_file")(DAMAGE[damage](whole))
    monkeypatch.setenv("RESTRIDE_CACHE_DIR", str(tmp_path / "code"))
    compiled, x = internals.watch(monkeypatch, "compiled"), random_array((224, 224, 3), "u1")
    internals.forget_code()
    assert internals.generates(
        lambda: assert_same(rs.transpose(x, (2, 0, 1)), x.transpose(2, 0, 1))
    )
    assert bool(compiled) == (damage != "none")


def test_the_hash_changes_with_each_file_of_the_generator(monkeypatch, tmp_path):
    files = [Path(path) for path in stock.generator_files()]
    copies = [tmp_path / path.relative_to(stock.PACKAGE) for path in files]
    for path, copy in zip(files, copies, strict=True):
        copy.parent.mkdir(parents=True, exist_ok=True)
        copy.write_bytes(path.read_bytes())
    expected, hash_anew = stock.generator_hash(), stock.generator_hash.__wrapped__
    monkeypatch.setattr(stock, "PACKAGE", str(tmp_path))
    assert hash_anew() == expected
    for path, copy in zip(files, copies, strict=True):
        copy.write_bytes(path.read_bytes() + b"\n")
        assert hash_anew() != expected, path
        copy.write_bytes(path.read_bytes())


@has_stock
@pytest.mark.parametrize("target", TARGETS)
@pytest.mark.long(when=lambda target: target != internals.host().target)
def test_the_stock_is_whole_and_what_the_generator_makes(target):
    script = f"from tests.support.generator import check_stock; print(check_stock({target!r}))"
    assert run_script(script, timeout=600) == "[]"
