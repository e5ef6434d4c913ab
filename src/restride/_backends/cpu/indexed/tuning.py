"""The tuning constants of indexed moves. They affect speed and not results. Sizes are in bytes."""

# Blocks and threads

# A block is the least work that a thread claims. Its indices may be resolved once for all its rows.
BLOCK_BYTES = 128 << 10
# Following one index takes about as long as copying this many bytes.
LOOKUP_BYTES = 8
# The table of a block that shares its indices has at most this many, so that it stays in the cache.
MAX_SHARED_INDICES = 16384
# A segment has at most this many indices. Reading indices and moving elements then alternate often
# enough for the memory traffic of the two to overlap.
SEGMENT = 256

# Stores

# A large output of short rows is collected in the scratch buffer, and streamed out from this size.
STAGED_BYTES = 2048
# Rows of this length or more are streamed without the scratch buffer.
MIN_UNSTAGED_ROW = 1024

# Prefetching

# Rows that are spread over less than this stay in the cache, and are not prefetched.
MIN_PREFETCHED_SPAN = 512 << 10
# How far ahead rows are prefetched, and the most rows that this may be.
AHEAD_BYTES, MAX_ROWS_AHEAD = 8192, 64
# How far ahead the indices themselves are prefetched.
INDEX_AHEAD_BYTES = 2048
# A processor cannot predict picks within a row, so a coming row between these sizes is prefetched
# whole. One segment starts about `SWEPT_LINES` of its lines, as more would have to wait.
MIN_SWEPT_ROW, MAX_SWEPT_ROW, SWEPT_LINES = 128, 64 << 10, 16
# A smaller source is near enough for the picks to wait less than the prefetches would take.
MIN_SWEPT_SOURCE = 4 << 20

# Instructions

# Single elements are read by gather instructions on these instruction sets, and else one by one.
GATHERING_SETS = ("avx512", "avx2")
# Elements that are spread over more than this are prefetched and read one by one on all of them.
MAX_GATHERED_SPAN = 16 << 20
# Rows of these elements that share their indices are transposed to panels, which need no gathers.
# Every column is transposed, so a row may have at most this many for each one that is picked.
PANEL_ITEMSIZES, MAX_COLUMNS_PER_PICK = (1, 2, 4), 4
