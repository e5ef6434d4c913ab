"""The constants of packing and calibrating, each with its reason. They never affect results."""

# A task covers about this many bytes of unpacked elements, which hides the divisions that find it.
TASK_BYTES = 64 << 10
# A step fills this many registers, so that their instructions overlap and its loop costs little.
STEP_VECTORS = 4
# Elements that lie apart are loaded one by one, so more of them in a step would only add code.
STRIDED_LANES = 16
# Where the two sides are contiguous along different loops, a task takes this many turns of the
# inner one. The cache lines of the other side then stay in the cache until they are used up.
TRANSPOSED_TURNS = 128
# How far ahead the source is prefetched. The processor's own prefetcher stops at each page.
PREFETCH_BYTES = 2048
# A large unpacked result is streamed past the cache if its runs are this long.
MIN_STREAMED_RUN = 1024
# A search over several rows reads at least this much of each before it goes on to the next.
SEARCHED_ROW_BYTES = 8192
# A search keeps this many registers of peaks, since each comparison waits for the one before.
PEAK_VECTORS = 2
