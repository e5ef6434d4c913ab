"""Ctrl-C at any Python call of a first call is raised as it is, and the next call works."""

import os

import pytest

from tests.support import internals
from tests.support.processes import run_script

pytestmark = pytest.mark.skipif(not hasattr(os, "fork"), reason="no fork")

# Each child is interrupted at one call. Of the calls between the same two lines, the first is
# tried.
SCRIPT = """
import tempfile, threading
{prepare}

def in_child(work):
    if not (child := os.fork()):
        os.environ["RESTRIDE_CACHE_DIR"] = tempfile.mkdtemp(dir={folder!r})
        status = 1
        try:
            status = work()
        except BaseException:
            sys.excepthook(*sys.exc_info())
        os._exit(status)
    return os.waitstatus_to_exitcode(os.waitpid(child, 0)[1])

def traced(on_call):
    def trace(frame, event, _):
        name, caller = frame.f_code.co_filename, frame.f_back
        is_wanted = any(part in name + caller.f_code.co_filename for part in {parts!r})
        if is_wanted and frame.f_code.co_name != "__del__":
            on_call(repr((name, frame.f_lineno, caller.f_code.co_filename, caller.f_lineno)))
    sys.settrace(trace)
    try:
        first_call()
    finally:
        sys.settrace(None)

def list_places():
    places = {{}}
    traced(places.setdefault)
    with open({folder!r} + "/places", "w") as file:
        file.write("\\n".join(places))
    return 0

def interrupted_at(place):
    def on_call(here):
        if here == place:
            raise KeyboardInterrupt
    try:
        traced(on_call)
    except KeyboardInterrupt:
        pass
    import gc
    gc.collect()
    results = []  # Another thread would wait for any lock that was left held.
    thread = threading.Thread(target=lambda: results.append(first_call()), daemon=True)
    thread.start()
    thread.join(20)
    return 0 if results == [True] and first_call() else 2

assert in_child(list_places) == 0
places = open({folder!r} + "/places").read().splitlines()[:: {step}]
print(len(places), [(p, s) for p in places if (s := in_child(lambda: interrupted_at(p)))])
"""
_LOADED = """
internals.import_cpu_back_end()
internals.disable_native_entry(internals.FOR_GOOD)
first_call = lambda: large_call_is_right(8)
"""
_LLVM = (
    _LOADED + "internals.hide_stock(internals.FOR_GOOD)",
    ["llvmlite", *internals.files_that_load_code()],
)
# For each stage: what is ready beforehand, the files whose calls count, and the step between tries.
STAGES = {
    "llvm": (*_LLVM, 29),
    "llvm, closely": (*_LLVM, 5),
    "everything": (
        "rs.set_jit('always'); first_call = lambda: large_call_is_right(700)",
        ["restride", "llvmlite"],
        100,
    ),
    "operators": (
        "import torch; rs.set_jit('never'); first_call = lambda: bool(rs.copy(torch.ones(1)))",
        [internals.file_of_torch_operators()],
        1,
    ),
}


@pytest.mark.parametrize("stage", STAGES)
@pytest.mark.long(when=lambda stage: stage in ("llvm, closely", "everything"))
def test_a_first_call_that_is_interrupted(stage, tmp_path):
    prepare, parts, step = STAGES[stage]
    step = 1 if os.environ.get("RESTRIDE_TEST_EVERY_INTERRUPTION") else step
    script = SCRIPT.format(prepare=prepare, parts=parts, step=step, folder=str(tmp_path))
    count, failures = run_script(
        script, timeout=400 if step > 1 else 3000, RESTRIDE_NUM_THREADS="2"
    ).split(" ", 1)
    assert int(count) > 5
    assert failures == "[]"
