"""The function through which the native entry makes CUDA launches.

One generated function serves all plans. Its header has the fields of `Header`, then each launch
with its kernel's argument, and then the *patches*: the positions of the words in those arguments
that hold a buffer's number. It copies the header to its stack, and turns those into addresses.
"""

from . import emitter

LAUNCHER = emitter("launcher")


class Header:
    WORDS, PATCHES, CONTEXT, STREAM, RELEASE_GIL, TAKE_GIL = range(6)
    GET_CONTEXT, PUSH_CONTEXT, POP_CONTEXT, LAUNCH_KERNEL, LAUNCHES = range(6, 11)


class Launch:
    WORDS, FUNCTION, GROUPS, THREADS, ARGUMENT = range(5)
