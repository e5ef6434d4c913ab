"""The CPU back end's tuning constants, each with its reason.

They choose among ways to write the same bytes, so they affect speed and not results. They were
fitted on AMD's Zen 3 and Zen 4 and Intel's Ice Lake and Sapphire Rapids. Sizes are in bytes unless
they say not.

Read them as `tuning.NAME` at the point of use, so that a test can patch them in one place. Tiles
and schedules that are already cached keep the old values. No emitter reads them, so a change here
leaves stored code valid.
"""

from restride._backends.blocking import BlockGoal

from .sizes import LINE

# Threads

# With less work than this for each thread, waking a worker takes longer than the work it does.
BYTES_PER_THREAD = 192 << 10
# Long rows are copied this many times faster than tiles, so they need that many more bytes before
# they are shared at all. From there on, each further thread pays by adding its core's cache.
ROW_SPEED = 3
# More chunks balance the threads better, and fewer keep each thread on its own pages. An odd count
# starts the threads at different places in a new output, so that they share its page faults.
CHUNKS_PER_THREAD = 13

# Ways to store

# An output is streamed once it and its input no longer fit in the cache together. That is from this
# part of the last-level cache on. Streaming a smaller one is slower than leaving it in the cache.
SHARED_CACHE_PARTS = 4
# On a Xeon, it is from the second-level caches of the threads in use, and at least this many.
OWN_CACHES = 2
# A smaller move lies in the nearest caches on every processor, so all share its strategy and code.
NEAR_BYTES = 128 << 10
# On other processors than Xeons, a move of this many times those caches is prefetched from the last
# level.
UNFETCHED_CACHES = 3
# It is never later than this, as a very large cache is shared with many other programs.
STREAM_BYTES = 24 << 20
# The lines that a run shares with its neighbours cannot be streamed. There are two of them, so a
# shorter run than this has too little left to stream and is written directly.
MIN_STREAMED_RUN = 4 * LINE
# A run that is this long on both sides is streamed without the scratch buffer, because staging
# would not make it any longer.
MIN_UNSTAGED_RUN = 1024
# Rows this long share too few lines with their neighbours to gain from being joined.
MAX_JOINED_ROW = 2048

# Trials (`runtime/trial.py`)

# A plan tries at most this many other strategies.
MAX_RIVALS = 3
# A rival is built once the plan's runs have taken this many times as long as building it will.
TRIAL_PATIENCE = 4
# Estimates in nanoseconds, of scheduling one move and of compiling a rival.
SCHEDULING_TIME, COMPILING_TIME = 300_000, 30_000_000
# A rival must take under this share of the time. Smaller differences are mostly noise.
TRIAL_SHARE = 0.92
# It is compared with the best of this many runs.
TRIAL_RUNS = 4
# If its first two runs take this many times the time to beat, it gets no third.
TRIAL_HOPELESS = 1.4
# Streaming leaves the output in memory, and the last-level cache takes it back only over several
# runs. Where it may fit there, a rival that does not stream gets this many more runs first.
TRIAL_FILLING_RUNS = 3

# Blocks

# For direct stores.
DIRECT_BLOCK = BlockGoal(dst_run=512, src_run=512, least=64 << 10, most=128 << 10)
# For direct stores from a cached source. Long runs help on the side that the loops follow.
SOURCE_ORDER_BLOCK = BlockGoal(dst_run=256, src_run=4096, least=64 << 10, most=192 << 10)
OUTPUT_ORDER_BLOCK = BlockGoal(dst_run=1024, src_run=512, least=64 << 10, most=192 << 10)
# For staged stores. Shorter runs waste memory bandwidth, and longer ones gain nothing. Blocks
# may be small, because the loads of a small block overlap the stores of the one before it.
STAGED_BLOCK = BlockGoal(dst_run=1024, src_run=1024, least=6 << 10, most=192 << 10)
# For staged rows that are whole lines. They share no lines, so short output runs cost nothing,
# which leaves room for longer source runs, which are faster to read.
STAGED_LINES_BLOCK = BlockGoal(
    dst_run=256, src_run=2048, least=128 << 10, most=256 << 10, granule=LINE
)
# For lines that are streamed from registers. It is fastest to read a few long source rows at once.
STREAMED_LINES_BLOCK = BlockGoal(dst_run=4 * LINE, src_run=4096, least=64 << 10, most=512 << 10)
# For steady passes. Shorter output runs write too few lines to each page of memory.
STEADY_BLOCK = BlockGoal(dst_run=1024, src_run=4096, least=64 << 10, most=4 << 20)
# Those blocks are large, so a move with fewer of them than this would keep too few threads busy.
MIN_STEADY_BLOCKS = 64
# A block that takes several passes needs about this size to spread the cost of their calls.
MULTI_PASS_BYTES = 12 << 10
# In the scratch buffer, runs of at least this length are put an odd number of lines apart, so that
# they do not compete for the same cache sets. Shorter runs lie too close together to compete.
MIN_PADDED_RUN = 256

# Whole lines (`schedule/lines.py`)

# The two ends of a run cannot be streamed. Rows are joined until the ends are 1/64 of the bytes.
JOINED_RUN = 64 * 2 * LINE
# If the ends would still be more than 1/8 of the bytes, the move is not split into lines.
MIN_JOINED_RUN = 8 * 2 * LINE
# Joining rows along the source's innermost loop leaves ends that read a whole source line for each
# element. Those are so slow that the run must be much longer to pay for them.
MIN_JOINED_RUN_ACROSS_SOURCE = 24 << 10
# On Zen 3, lines that are a multiple of this apart queue for the same part of the memory system,
# and take three times as long to write one at a time. Such rows are staged.
CROWDED_PITCH = 512
# Staged rows that are shorter than this lose more from being split into lines than they gain.
MIN_STAGED_ROW = 1024

# Peeling (`schedule/peel.py`)

# On a smaller move or a shorter row, visiting the two ends separately costs more than aligning the
# rest gains.
MIN_PEELED_BYTES = 1 << 20
MIN_PEELED_ROW = 2048

# Segments (`schedule/segments.py`)

# A block holds whole slabs, so a slab must be small enough for the cache and the scratch buffer.
MAX_SLAB_BYTES = 64 << 10
# Moves whose runs are all this long share too few lines to be worth grouping.
LONG_SEGMENT_RUN = 2048
# If a segment is a transpose, a block reads runs of this length from it, within this size.
SEGMENT_SOURCE_RUN, MAX_TRANSPOSED_SLABS = 256, 192 << 10
# At most this many strides are tried as the size of a slab, which bounds the time to schedule.
MAX_SLAB_PITCHES = 12

# Prefetching (`runtime/driver.py`)

# How many bytes of work ahead a microkernel prefetches. Speed changes little from 4 to 16 KiB.
PREFETCH_BYTES = 8192
# The same for lines that come from another cache, and must fit in the first level.
CACHED_PREFETCH_BYTES = 2048
# The least distance ahead within one source row. Nearer lines do not arrive in time.
MIN_PREFETCH_IN_ROW = 256
# The row and convert microkernels look ahead only by rows of their offset table. All their loops
# are listed in the table if that takes at most this many rows.
MAX_LISTED_ROWS = 1024

# Tiles (`schedule/tile.py`)

# A tile is enlarged until it fills this many registers, or the loop would cost as much as its body.
MIN_TILE_REGISTERS = 8
# For the same reason, a tile of whole lines has at least this many lines.
MIN_TILE_LINES = 4
# In the source's order, each turn jumps to another output row. With vectors shorter than a line,
# 16-byte elements gain a tenth if their tile's runs double this many times instead of once.
LANE_RUN_GROWTH = 3
# A larger tile repeats more work at a ragged edge. Doubling it may multiply the work by this much.
MAX_ADDED_OVERLAP = 1.15
# A longer loop is never a whole axis of a tile, so its exact extent need not be part of the choice.
LONG_LOOP = 64
# No tile is longer than this on any axis.
MAX_TILE_EXTENT = 512

# Rows and conversions

# Aligning a row's stores takes one extra store, and saves all the others from straddling two lines.
# That pays from this length on.
MIN_ALIGNED_ROW = 4 * LINE
# Every converted run has two ragged ends, so inputs are staged until runs are this long.
CONVERTED_RUN = 1024
# A conversion that narrows runs before the shuffles if the source has runs of this length.
MIN_NARROWED_RUN = 256
# Strided elements are loaded one by one, so converting more of them at once would only add code.
STRIDED_LANES = 8
# A sum of up to this many terms is unrolled, so that their loads overlap.
MAX_UNROLLED_TERMS = 16

# Lookups (`schedule/lookup.py` and `schedule/picking.py`)

# If one index gives this much output, a block has just one index, and is then an ordinary block.
MIN_BYTES_OF_ONE_INDEX = 4096
# The scratch space for the offsets of a block that further passes will read.
STAGING_TABLE_BYTES = 32 << 10
# A block that is picked straight into the output. Its rows may share one table of offsets.
PICKED_BLOCK_BYTES = 128 << 10
# A block of indices to check.
CHECKED_BLOCK = BlockGoal(dst_run=32 << 10, src_run=1, least=32 << 10, most=64 << 10)
# Following one index takes about as long as copying this many bytes.
LOOKUP_BYTES = 8
# The table of a block that shares its indices has at most this many, so that it stays in the cache.
MAX_SHARED_INDICES = 16384
# A segment has at most this many indices. Reading indices and moving elements then alternate often
# enough for the memory traffic of the two to overlap.
SEGMENT_INDICES = 256
# A large output of short rows is collected in the scratch buffer, and streamed out from this size.
COLLECTED_BYTES = 2048
# Rows that are spread over less than this stay in the cache, and are not prefetched.
MIN_PREFETCHED_SPAN = 512 << 10
# Picked rows are prefetched `PREFETCH_BYTES` ahead, but no more rows than this.
MAX_ROWS_AHEAD = 64
# How far ahead the indices themselves are prefetched.
INDEX_AHEAD_BYTES = 2048
# A processor cannot predict picks within a row, so a coming row between these sizes is prefetched
# whole. One segment starts about `SWEPT_LINES` of its lines, as more would have to wait.
MIN_SWEPT_ROW, MAX_SWEPT_ROW, SWEPT_LINES = 128, 64 << 10, 16
# A smaller source is near enough for the picks to wait less than the prefetches would take.
MIN_SWEPT_SOURCE = 4 << 20
# Single elements are read by gather instructions on these instruction sets, and else one by one.
GATHERING_SETS = ("avx512", "avx2")
# Elements that are spread over more than this are prefetched and read one by one on all of them.
MAX_GATHERED_SPAN = 16 << 20
# Rows of these elements that share their indices are transposed to panels, which need no gathers.
# Every column is transposed, so a row may have at most this many for each one that is picked.
PANEL_ITEMSIZES, MAX_COLUMNS_PER_PICK = (1, 2, 4), 4

# Packing and calibrating (`schedule/grouped.py`)

# A block covers about this many bytes of unpacked elements, which hides the divisions that find it.
GROUPED_BLOCK_BYTES = 64 << 10
# A step fills this many registers, so that their instructions overlap and its loop costs little.
STEP_VECTORS = 4
# Elements that lie apart are loaded one by one, so more of them in a step would only add code.
GROUPED_STRIDED_LANES = 16
# Where the two sides are contiguous along different loops, a block takes this many turns of the
# inner one. The cache lines of the other side then stay in the cache until they are used up.
TRANSPOSED_TURNS = 128
# How far ahead the source is prefetched. The processor's own prefetcher stops at each page.
GROUPED_PREFETCH_BYTES = 2048
# A large unpacked result is streamed past the cache if its runs are this long.
MIN_STREAMED_UNPACKED_RUN = 1024
# A search over several rows reads at least this much of each before it goes on to the next.
SEARCHED_ROW_BYTES = 8192
# A search keeps this many registers of peaks, since each comparison waits for the one before.
PEAK_VECTORS = 2

# Resizing (`schedule/resample.py`)

# A block's box and what is staged from it. Neighbouring blocks resize some source rows twice, so
# blocks are large. The rest of the scratch buffer is the microkernel's own.
RESIZED_BLOCK_BYTES = 320 << 10
# The longest row of a box, and the most of it that is channels.
RESIZED_ROW_BYTES, RESIZED_PIXEL_BYTES = 2048, 4096
# A volume's box is shorter on its last two axes, so that it can be deep too.
RESIZED_VOLUME_ROW_BYTES, RESIZED_VOLUME_ROWS = 512, 44
# Threads need this many blocks each to finish together, but a block of fewer rows repeats too much.
RESIZED_BLOCKS_PER_THREAD, MIN_RESIZED_ROWS = 2, 48
# Resizing a byte takes about as long as copying this many.
RESIZING_COST = 4

# Tables (`schedule/table.py`)

# The copy and the fill of a run each have two ends that cannot be streamed. Shorter runs than this
# have too many of those, and are staged.
MIN_UNSTAGED_TABLE_RUN = 4096
# A staged piece stays in the first cache, and is streamed while the next one is being prefetched.
TABLE_STAGE_BYTES = 8 << 10
