"""Numbers the OpenCL devices of all platforms. Both the adapter and the back end need that."""

from functools import cache
from typing import Any

from .errors import DeviceError

_INSTALL_DRIVER = "install its vendor's OpenCL driver, or `pyopencl[pocl]` to run on the CPU"


@cache
def all_devices() -> list[Any]:
    try:
        import pyopencl as cl
    except ImportError as error:
        raise DeviceError(f"OpenCL needs restride's `opencl` extra: pyopencl ({error})") from None
    try:
        devices = [device for platform in cl.get_platforms() for device in platform.get_devices()]
    except cl.Error:
        devices = []
    if not devices:
        raise DeviceError(f"there is no OpenCL device; {_INSTALL_DRIVER}")
    return devices


@cache
def name_of(device: Any) -> str:
    """A part of a device has the name of the whole."""
    while device not in all_devices():
        device = device.parent_device
    return f"opencl:{all_devices().index(device)}"
