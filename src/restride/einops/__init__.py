"""einops with only its import changed: `from restride.einops import rearrange, repeat`.

Those two give a view wherever einops does, and make any other result in one pass. The remaining
names are einops' own.
"""

from einops import EinopsError, asnumpy, einsum, pack, parse_shape, reduce, unpack

from restride._api.einops import rearrange, repeat

__all__ = [
    "EinopsError",
    "asnumpy",
    "einsum",
    "pack",
    "parse_shape",
    "rearrange",
    "reduce",
    "repeat",
    "unpack",
]
