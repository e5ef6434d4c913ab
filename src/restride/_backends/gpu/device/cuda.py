"""The `Executable` for CUDA, which compiles with NVRTC and launches on the caller's stream."""

import ctypes
import threading
from array import array
from collections import defaultdict
from collections.abc import Callable, Hashable, Sequence
from functools import cache, lru_cache
from typing import Any, NamedTuple, TypeVar, cast

import numpy as np

from restride._backends.gpu.device_move import SCRATCH
from restride._backends.gpu.dialect import CUDA, GRID_CONSTANT, KERNEL_NAME, Limits
from restride._backends.gpu.source import Launch
from restride._ir.move import Move
from restride._ir.operands import Arrays, InlineCall
from restride._ir.view import View
from restride._support import disk_cache
from restride._support.budget import require_compiler
from restride._support.errors import DeviceError, ValidationError
from restride._support.integers import ceil_div, round_up
from restride._support.lazy_import import lazy_import
from restride._support.lock import BUILD_LOCK

from .bindings import module
from .executable import CompiledLaunch, GpuExecutable, host_bytes

driver = module("driver")

Result = TypeVar("Result")


def limits_for(capability: tuple[int, int]) -> Limits:
    """Every CUDA device has 48 KiB of shared memory for a group, and 4 KiB for arguments."""
    since = {"bfloat16": (8, 0), "float8": (8, 9)}
    abilities = ["doubles", "exact division", "indexed arguments", "barriers in branches"]
    abilities += [name for name, first in since.items() if tuple(capability) >= first]
    return Limits(CUDA, 256, 48 << 10, arrays=128, words=512, abilities=frozenset(abilities))


def checked(answer: tuple[Any, ...]) -> Any:
    if answer[0]:
        raise DeviceError(f"the CUDA driver reports {answer[0].name}")
    return answer[-1]


def device_count() -> int:
    try:
        checked(driver.cuInit(0))
    except (RuntimeError, OSError) as error:
        raise DeviceError(f"CUDA needs an NVIDIA GPU and its driver ({error})") from None
    return int(checked(driver.cuDeviceGetCount()))


class _Device(NamedTuple):
    name: str
    capability: int  # As one number: 90 is 9.0.
    context: Any
    limits: Limits


@cache
def _device(index: int) -> _Device:
    device_count()
    device, attributes = checked(driver.cuDeviceGet(index)), driver.CUdevice_attribute
    name = checked(driver.cuDeviceGetName(256, device)).partition(b"\0")[0].decode()
    major, minor = (
        checked(driver.cuDeviceGetAttribute(attribute, device))
        for attribute in (
            attributes.CU_DEVICE_ATTRIBUTE_COMPUTE_CAPABILITY_MAJOR,
            attributes.CU_DEVICE_ATTRIBUTE_COMPUTE_CAPABILITY_MINOR,
        )
    )
    # PyTorch, CuPy and JAX all use the primary context.
    context = checked(driver.cuDevicePrimaryCtxRetain(device))
    return _Device(name, 10 * major + minor, context, limits_for((major, minor)))


@cache  # Code is never unloaded, because a captured graph may outlive the plan that made it.
def _load(text: str, capability: int, name: str) -> tuple[Any, bytes]:
    """A kernel that any context can launch, and its code, which the driver may read later.

    Code that this driver has loaded before is kept on disk, and needs no NVRTC.
    """
    key = disk_cache.key_for(text, str(capability), str(checked(driver.cuDriverGetVersion())))
    code = stored = disk_cache.load(key)
    if code is None:
        require_compiler()
        nvrtc = lazy_import(f"{__package__}.nvrtc")
        code = nvrtc.compile_source(text, nvrtc.architecture_for(capability, name))
    library = checked(driver.cuLibraryLoadData(code, [], [], 0, [], [], 0))
    kernel = checked(driver.cuLibraryGetKernel(library, KERNEL_NAME.encode()))
    if stored is None:
        disk_cache.store(key, code)
    return driver.CUfunction(int(kernel)), code


def _launch(function: Any, groups: int, threads: int, stream: Any, words: "array[int]") -> None:
    """Launches a function whose argument is `words[1:]`.

    The driver wants a list of pointers to the arguments, so word 0 is overwritten to be that list.
    """
    start = words.buffer_info()[0]
    words[0] = start + words.itemsize
    checked(driver.cuLaunchKernel(function, groups, 1, 1, threads, 1, 1, 0, stream, start, 0))


def _launch_all(launches: Sequence[CompiledLaunch], addresses: Sequence[int], stream: Any) -> None:
    for function, buffers, groups, threads, numbers in launches:
        words = array("q", [0, *[addresses[buffer] for buffer in buffers]]) + numbers
        _launch(function, groups, threads, stream, words)


_BYTE = np.dtype(np.uint8)
_MAX_ARGUMENT_UPLOAD = 64 << 10  # A larger parameter is copied, unless a graph is being captured.
_UPLOAD_WORDS = 1000
_UPLOAD = f"""{GRID_CONSTANT}
struct Arguments {{ unsigned *to; long long count; unsigned words[{_UPLOAD_WORDS}]; }};
extern "C" __global__ void {KERNEL_NAME}(const GRID_CONSTANT Arguments a) {{
  if (threadIdx.x < a.count) a.to[threadIdx.x] = a.words[threadIdx.x];
}}"""

PER_THREAD_STREAM = 2
# Scales and means rarely change, so the first few small ones are uploaded only once.
_MAX_KEPT_BYTES, _KEPT_COUNT = 64, 1024
_kept_values: dict[int, dict[tuple[int, bytes], int]] = {}


@cache
def _room_for_kept(context: int) -> int:
    return int(checked(driver.cuMemAlloc(_MAX_KEPT_BYTES * _KEPT_COUNT)))


# These pick, among the forms of a driver's function, the one that the bindings call.
_DRIVER_VERSION, _LEGACY_STREAM = 12000, 1

_stream = lru_cache(maxsize=64)(driver.CUstream)


def is_capturing(stream: Any) -> bool:
    idle = driver.CUstreamCaptureStatus.CU_STREAM_CAPTURE_STATUS_NONE
    return bool(checked(driver.cuStreamIsCapturing(stream)) != idle)


def stream_for(out: Arrays, inputs: Arrays) -> Any:
    """The stream of a call: the first input's, or the output's if that library shows none."""
    handle = inputs.library.stream(inputs)
    return _stream(out.library.stream(out) or 0 if handle is None else handle)


def enter_stream(operands: Sequence[Arrays]) -> tuple[Any, set[int | None]]:
    """Makes a call's stream wait for those of its other libraries. `leave_stream` takes both."""
    out, inputs = operands[:2]
    own = inputs.library.stream(inputs)
    others = {
        library.stream(given)
        for given in operands
        if given.device != "cpu"
        for library in (given.library, *given.other_libraries)
        if library is not inputs.library or own is None
    }
    stream = stream_for(out, inputs) if own is None else _stream(own)
    if others:
        others.discard(int(stream))
        if is_capturing(stream):  # A graph runs later, and cannot depend on work outside it.
            others &= {None}
        for other in others - {None}:
            _order(_stream(other), stream)
    return stream, others


def leave_stream(stream: Any, others: set[int | None]) -> None:
    """Makes the other libraries wait for a call before they use or recycle its arrays' memory.

    One that shows no stream, such as JAX, could do so at any time, so the host waits for it.
    """
    for other in others:
        if other is None:
            checked(driver.cuStreamSynchronize(stream))
        else:
            _order(stream, _stream(other))


def untimed_event() -> Any:
    return checked(driver.cuEventCreate(int(driver.CUevent_flags.CU_EVENT_DISABLE_TIMING.value)))


def _order(earlier: Any, later: Any) -> None:
    """What `later` is given from now on follows what `earlier` has been given so far."""
    event = untimed_event()
    try:
        checked(driver.cuEventRecord(event, earlier))
        checked(driver.cuStreamWaitEvent(later, event, 0))
    finally:
        driver.cuEventDestroy(event)  # The driver keeps it until it has happened.


@cache
def _driver_address(name: str) -> int:
    answer = driver.cuGetProcAddress(name.encode(), _DRIVER_VERSION, _LEGACY_STREAM)
    return int(checked(answer[:2]))


class _Flag:
    """A word on the device for the move to read, and one on the host that the check also writes.

    Both are zero between calls. A flag stays with one stream, whose order keeps a later check from
    setting it before an earlier move has read it.
    """

    def __init__(self, stream: Any) -> None:
        self.on_device = int(checked(driver.cuMemAlloc(4)))
        on_host = int(checked(driver.cuMemHostAlloc(4, driver.CU_MEMHOSTALLOC_DEVICEMAP)))
        self.mapped = int(checked(driver.cuMemHostGetDevicePointer(on_host, 0)))
        self.word, self.event = ctypes.c_uint32.from_address(on_host), untimed_event()
        self.clear(stream)

    def clear(self, stream: Any) -> None:
        self.word.value = 0
        checked(driver.cuMemsetD32Async(self.on_device, 0, 1, stream))


# The flags that no call is using, by context and stream. An interrupted call does not return its.
_spare_flags: defaultdict[Hashable, list[_Flag]] = defaultdict(list)


class CudaExecutable(GpuExecutable):
    def __init__(self, moves: Sequence[Move], index: int) -> None:
        self._device = device = _device(index)
        self._context = int(device.context)
        super().__init__(moves, device.limits, device.name)

    def prepare(self) -> object:
        return self._compile((), False, None)

    def _code(self, launch: Launch, context: Any) -> Any:
        return _load(launch.text, self._device.capability, self._device.name)[0]

    def _in_context(self, function: Callable[..., Result], *arguments: Any) -> Result:
        """Calls a function while the device's context is current."""
        if int(driver.cuCtxGetCurrent()[1]) == self._context:
            return function(*arguments)
        checked(driver.cuCtxPushCurrent(self._device.context))
        try:
            return function(*arguments)
        finally:
            driver.cuCtxPopCurrent()

    def _run(self, operands: Sequence[Arrays], checks: bool) -> bool:
        return self._in_context(self._run_in_context, list(operands), checks)

    def _run_in_context(self, operands: list[Arrays], checks: bool) -> bool:
        stream, others = enter_stream(operands)
        if checks and is_capturing(stream):
            raise ValidationError(
                "indices is on the device while a CUDA graph is captured, and a graph cannot wait "
                "for its check; expected indices on the host, or `take` in clip or wrap mode"
            )
        for at, given in enumerate(operands):
            if given.device == "cpu":
                operands[at] = self._uploaded(given, operands[1], stream)
        checking, moving, scratch_bytes = self._variant(operands, checks)
        addresses = [address for given in operands for address in given.addresses]
        if scratch_bytes:
            inputs = operands[1]
            scratch = inputs.library.allocate(View.dense((scratch_bytes,), _BYTE), inputs)
            addresses += [*scratch.addresses] * -SCRATCH
        if checks:
            thread = int(stream) == PER_THREAD_STREAM and threading.get_ident()
            spare = _spare_flags[self._context, int(stream), thread]
            try:
                flag = spare.pop()
            except IndexError:
                flag = _Flag(stream)
            addresses += flag.mapped, flag.on_device
            _launch_all(checking, addresses, stream)
            checked(driver.cuEventRecord(flag.event, stream))
        _launch_all(moving, addresses, stream)
        leave_stream(stream, others)
        if not checks:
            return False
        checked(driver.cuEventSynchronize(flag.event))
        if has_failed := bool(flag.word.value):
            flag.clear(stream)
        spare.append(flag)
        return has_failed

    def inline_call(self, *operands: Arrays) -> InlineCall | None:
        return None if self._raising else self._in_context(self._inline_call, *operands)

    def _inline_call(self, *operands: Arrays) -> InlineCall | None:
        """It needs each parameter from the host to be kept on the device, and no scratch."""
        stream, placed, fixed = stream_for(*operands[:2]), list(operands), {}
        for at, given in enumerate(operands):
            if given.device == "cpu":
                if not (address := self._kept(given, stream)):
                    return None
                placed[at] = given._replace(addresses=(address,))
                fixed[sum([len(own.addresses) for own in operands[:at]])] = address
        _, launches, scratch_bytes = self._variant(placed, False)
        if scratch_bytes:
            return None
        inline = lazy_import(f"{__package__}.inline_launches")
        calls = inline.DriverCalls(*map(_driver_address, inline.DriverCalls._fields))
        call = inline.inline_launches(launches, fixed, calls, self._context, int(stream))
        return cast(InlineCall | None, call)

    def _uploaded(self, parameter: Arrays, inputs: Arrays, stream: Any) -> Arrays:
        """Uploads a host parameter. A small one goes in launch arguments, which a graph keeps."""
        if address := self._kept(parameter, stream):
            return inputs._replace(addresses=(address,))
        offset, nbytes = parameter.views[0].room()
        placed = inputs.library.allocate(View.dense((round_up(nbytes, 4),), _BYTE), inputs)
        (address,) = placed.addresses
        if nbytes > _MAX_ARGUMENT_UPLOAD and not is_capturing(stream):
            # The driver has read pageable memory, as this is, by the time that it returns.
            start = parameter.addresses[0] - offset
            checked(driver.cuMemcpyHtoDAsync(address, start, nbytes, stream))
        else:
            self._write(address, host_bytes(parameter)[0], stream)
        return placed._replace(addresses=(address + offset,))

    def _kept(self, parameter: Arrays, stream: Any) -> int:
        """The address of its values, if there is room to keep them on the device for good.

        They are kept for one stream, whose order puts the upload before every use.
        """
        is_large = parameter.views[0].room()[1] > _MAX_KEPT_BYTES
        if is_large or int(stream) == PER_THREAD_STREAM or is_capturing(stream):
            return 0
        values, offset = host_bytes(parameter)
        key, kept = (int(stream), values), _kept_values.setdefault(self._context, {})
        if key not in kept and len(kept) < _KEPT_COUNT:
            with BUILD_LOCK:
                if key not in kept and len(kept) < _KEPT_COUNT:
                    address = _room_for_kept(self._context) + len(kept) * _MAX_KEPT_BYTES
                    self._write(address, values, stream)
                    kept[key] = address
        return kept[key] + offset if key in kept else 0

    def _write(self, address: int, values: bytes, stream: Any) -> None:
        """Writes whole words, so there must be room for up to three more bytes."""
        with BUILD_LOCK:
            function, _ = _load(_UPLOAD, self._device.capability, self._device.name)
        most = 4 * _UPLOAD_WORDS
        for start in range(0, len(values), most):
            part = values[start : start + most]
            words = array("q", (0, address + start, ceil_div(len(part), 4)))
            words.frombytes(part.ljust(most, b"\0"))
            _launch(function, 1, _UPLOAD_WORDS, stream, words)
