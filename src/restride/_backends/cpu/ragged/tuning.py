"""The tuning constants of ragged moves. They affect speed and not results. Sizes are in bytes."""

# The copy and the fill of a run each have two ends that cannot be streamed. Shorter runs than this
# have too many of those, and are staged.
MIN_UNSTAGED_RUN = 4096
# A staged block stays in the first cache, and is streamed while the next one is being prefetched.
STAGE_BYTES = 8 << 10
