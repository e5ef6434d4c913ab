"""Casts, quantizes, dequantizes and reshards whole checkpoints, under a memory budget."""

import typing as _typing

from ._support.errors import Naming as _Naming
from ._support.lazy_import import lazy_import as _lazy_import

__all__ = ["convert"]


def convert(
    src: _typing.Any,
    dst: _typing.Any,
    *,
    dtype: _typing.Any = None,
    transpose: str | _typing.Iterable[str] = (),
    quantize: str | None = None,
    group_size: int | None = None,
    dequantize: bool = False,
    skip: str | _typing.Iterable[str] = (),
    parts: int | None = None,
    axes: _typing.Mapping[str, int] | None = None,
    shard_size: int | str = "5GB",
    memory: int | str = "1GiB",
    overwrite: bool = False,
    progress: _typing.Callable[[int, int], object] | None = None,
) -> None:
    """Writes a model's weights to a folder or a `.safetensors` file, whole or not at all.

    `src` is a model's folder, a safetensors file or index, or a GGUF file. `dtype` casts the float
    tensors. `quantize` is "int4", "int8", "fp8" or "fp8-block". `transpose` and `skip` are globs of
    the tensors whose last two axes are swapped, and of those that are not quantized. `axes` maps
    globs to the axis along which tensors are split into `parts`, or joined if `src` is a list.
    `progress` is called with the bytes done and the bytes in all.

    >>> import tempfile
    >>> from safetensors.numpy import load_file, save_file
    >>> with tempfile.TemporaryDirectory() as folder:
    ...     save_file({"up_proj.weight": np.ones((8, 64), "float32")}, f"{folder}/a.safetensors")
    ...     rs.checkpoints.convert(f"{folder}/a.safetensors", f"{folder}/b", quantize="int4")
    ...     load_file(f"{folder}/b/model.safetensors")["up_proj.weight_packed"].shape
    (8, 8)
    """
    changes = dtype, transpose, quantize, group_size, dequantize, skip, parts, axes
    with _Naming("checkpoints.convert"):
        module = _lazy_import("restride._checkpoints.convert")
        module.convert(src, dst, module.Options(*changes, shard_size, memory, overwrite, progress))
