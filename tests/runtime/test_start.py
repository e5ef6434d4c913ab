"""What importing the library and making a first call load, and what they leave alone."""

import copy
import subprocess
import sys
import typing

import pytest

from tests.support import internals
from tests.support.processes import run_script


def test_calls_whose_code_is_at_hand_import_no_emitter(tmp_path):
    script = """
        rs.set_jit("always")
        x = np.ones((1024, 1024), "f4")
        for _ in range(3):
            rs.transpose(x), rs.copy(x, dtype="f2"), rs.pad(x, 2), rs.pad_stack([x, x[1:]])
            rs.take(x, np.arange(9), 1), rs.take(x[:8, :8], np.arange(3), 1)
            rs.calibrate(x, "int8"), rs.pack_bits(x.view("u1"), rs.Bits("uint1"))
            rs.matmul(x[:64, :64], x[:64, :64])
        print(internals.heavy_modules())
    """
    assert "llvmlite" in run_script(script, RESTRIDE_CACHE_DIR=str(tmp_path))  # For the product.
    assert run_script(script, RESTRIDE_CACHE_DIR=str(tmp_path)) == "[]"


def test_the_hash_of_stored_code_covers_the_emitters_and_no_scheduler():
    hashed = internals.files_of_the_generator()
    assert internals.files_that_emitters_import() - set(hashed) == set()
    assert not [path for path in hashed if path.stem in ("schedule", "strategy", "tuning")]


def test_importing_needs_no_command_line_and_installs_no_hook():
    script = "import sys, numpy; del sys.argv; import restride; print(sys.excepthook.__name__)"
    done = subprocess.run([sys.executable, "-c", script], capture_output=True, text=True)
    assert (done.stdout, done.stderr) == ("excepthook\n", "")


def _point(base):
    class Point(base):
        x: int
        y: str = "up"
        z: tuple = ()

    return Point


@pytest.mark.parametrize(
    "use",
    [
        lambda point: [point(1), point(1, "a"), point(1, "a", (2,)), point(z=(3,), x=2)],
        lambda point: [point(1).y, point._fields, point(1)._asdict(), point._make([1, 2, 3])],
        lambda point: [point(1)._replace(z=5, x=0), copy.deepcopy(point(4))],
        lambda point: [point(1) == (1, "up", ()), hash(point(1)), hasattr(point(1), "__dict__")],
    ],
)
def test_our_named_tuples_act_as_the_standard_ones(use):
    assert repr(use(_point(internals.NamedTuple))) == repr(use(_point(typing.NamedTuple)))


@pytest.mark.parametrize(
    "misuse",
    [
        lambda point: point(),
        lambda point: point(1, 2, 3, 4),
        lambda point: point(1, x=2),
        lambda point: point(y=1, w=2),
        lambda point: point(1)._replace(w=2),
    ],
)
def test_our_named_tuples_refuse_wrong_fields(misuse):
    with pytest.raises(TypeError, match="Point"):
        misuse(_point(internals.NamedTuple))
