"""What planning and generated code agree on: the functions' specs, and the words that they read.

A *spec* holds all that is compiled into one function. Its `emit` imports the emitter from
`kernels`, so a call whose code is at hand loads no emitter.
"""

from collections.abc import Hashable

from restride._backends.cpu.code.functions import Routine


def emitter(module: str, *arguments: Hashable, function: str = "emit") -> Routine:
    return Routine(f"restride._backends.cpu.kernels.{module}", function, arguments)
