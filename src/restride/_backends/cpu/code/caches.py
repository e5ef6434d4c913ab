"""The sizes of this machine's caches."""

from restride._support.control_groups import read
from restride._support.named_tuple import NamedTuple

_FOLDER = "/sys/devices/system/cpu/cpu0/cache"


class Caches(NamedTuple):
    """In bytes. The defaults are for a system that does not say."""

    own: int = 1 << 20  # One core's second level.
    shared: int = 32 << 20  # The last level.


def caches(folder: str = _FOLDER) -> Caches:
    texts = [read(f"{folder}/index{index}/size").strip().removesuffix("K") for index in (2, 3)]
    sizes = [int(text) << 10 if text.isdecimal() else 0 for text in texts]
    return Caches(*[size or usual for size, usual in zip(sizes, Caches(), strict=True)])
