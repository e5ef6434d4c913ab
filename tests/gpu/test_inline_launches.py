"""The function through which the native entry launches, against a stand-in for CUDA's driver."""

import ctypes
from array import array
from ctypes import c_int64, c_uint32

import pytest

from tests.support import internals
from tests.support.internals import MAX_INLINE_WORDS, REFUSED, CompiledLaunch

DriverCalls = internals.inline_launches.DriverCalls
inline_launches = internals.inline_launches.inline_launches
CONTEXT, STREAM, ADDRESSES = 1 << 40, 1 << 41, [0x7000_0000_0100 + 16 * at for at in range(4)]
LAUNCHES = [
    CompiledLaunch(11, (0, 2, 3), 4_000_000, 256, array("q", [0, -5])),
    CompiledLaunch(12, (1, 0, 0), 1, 32, array("q", [9, 1 << 50])),
]


def word_at(address):
    return c_int64.from_address(address)


def launched(current=CONTEXT, failing=None):
    """What the driver is asked to do, and whether the call is left to Python."""
    log = []

    def note(*entry):
        log.append(entry)
        return 700 * (entry[0] == failing)

    def get_context(place):
        word_at(place).value = current
        return 0

    def launch(function, *rest):
        *grid, stream, pointers, extra = rest
        argument = (c_int64 * 5).from_address(word_at(pointers).value)
        return note(function, *grid, stream, extra, list(argument))

    def callback(function, *types):
        return ctypes.CFUNCTYPE(c_uint32, *types)(function)

    callbacks = [
        callback(get_context, c_int64),
        callback(lambda context: note("push", context), c_int64),
        callback(lambda _: note("pop"), c_int64),
        callback(launch, c_int64, *[c_uint32] * 7, *[c_int64] * 3),
    ]
    driver = DriverCalls(*[ctypes.cast(own, ctypes.c_void_p).value for own in callbacks])
    call = inline_launches(LAUNCHES, {3: 0x500}, driver, CONTEXT, STREAM)
    job = array("q", call.header) + array("q", ADDRESSES)
    ctypes.PYFUNCTYPE(c_int64, c_int64, c_int64)(call.function)(job.buffer_info()[0], 0)
    return log, job[-len(ADDRESSES)] == REFUSED


FIRST = (11, 4_000_000, 1, 1, 256, 1, 1, 0, STREAM, 0, [ADDRESSES[0], ADDRESSES[2], 0x500, 0, -5])
SECOND = (12, 1, 1, 1, 32, 1, 1, 0, STREAM, 0, [ADDRESSES[1], *[ADDRESSES[0]] * 2, 9, 1 << 50])
PUSH, POP = ("push", CONTEXT), ("pop",)


@pytest.mark.parametrize(
    ("current", "failing", "expected"),
    [
        (CONTEXT, None, [FIRST, SECOND]),
        (0, None, [PUSH, FIRST, SECOND, POP]),
        (CONTEXT, 12, [FIRST, SECOND]),
        (77, 11, [PUSH, FIRST, POP]),
        (77, "push", [PUSH]),
    ],
)
def test_the_calls_to_the_driver(current, failing, expected):
    assert launched(current, failing) == (expected, failing is not None)


def test_too_many_launches_are_left_to_python():
    driver = DriverCalls(0, 0, 0, 0)
    assert inline_launches(LAUNCHES * (MAX_INLINE_WORDS // 8), {}, driver, 0, 0) is None
