"""The numbers that decide how fast a file is moved, each with its reason."""

# Larger blocks gain nothing, and leave the disk idle at the start and at the end.
MAX_BLOCK_BYTES = 256 << 20
# With runs this long, a disk spends its time on bytes and not on requests.
LONG_RUN_BYTES = 256 << 10
# A source this large leaves the page cache as it is read, so that the result can reuse its pages.
UNCACHED_SOURCE_BYTES = 1 << 30
# A chunk of the result, unless the caller chooses one or the budget is small.
CHUNK_BYTES = 4 << 20
# Small chunks go to a library in calls of this size. HDF5 is slow to scatter a chunk that its
# cache of 1 MiB cannot hold, and two such chunks never fit in one call.
PORTION_BYTES = 2 << 20
# Each call of zarrs passes between three threads. Calls of this size save a tenth of the time.
ZARRS_PORTION_BYTES = 4 << 20
# A library holds a portion encoded, decoded, shuffled and as its result.
COPIES_IN_LIBRARY = 4
# Below this, those copies are lost in the library's own memory.
UNCOUNTED_BYTES = 1 << 20
# The libraries get more threads while their copies stay under this share of the budget.
LIBRARY_SHARE = 1 / 4
# A pyramid's level is read back in parts of this share. Chunks at their borders may be read twice.
FINER_LEVEL_SHARE = 1 / 4
# A coarser level's blocks take this share of their room, as the allocator still holds memory that
# the level before has freed.
LEVEL_BLOCK_SHARE = 1 / 2
# The allocator keeps some of what the libraries' threads have freed, so the buffers leave it this.
ALLOCATOR_SHARE = 1 / 8
