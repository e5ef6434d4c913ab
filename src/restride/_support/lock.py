"""The lock around loading a back end and around compiling, which a fork waits for.

A child forked in the middle of either would inherit a module's or LLVM's lock, held by a thread
that it does not have.
"""

import os
import threading

BUILD_LOCK = threading.RLock()

if hasattr(os, "register_at_fork"):
    os.register_at_fork(
        before=BUILD_LOCK.acquire,
        after_in_parent=BUILD_LOCK.release,
        after_in_child=BUILD_LOCK.release,
    )
