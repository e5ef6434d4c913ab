"""One call of `rs.files`: check everything, then move the arrays into a draft of the result."""

from contextlib import ExitStack
from math import prod
from typing import Any

from .destinations import holder_of, open_destination
from .job import Operation, job_for
from .losses import Losses
from .options import Options, checked
from .progress import Tally
from .sources import open_file, open_source
from .stores.foreign import without_h5py_lock
from .whole_file import convert_whole, is_whole


def permute(op: Operation, src: Any, dst: Any, *given: Any) -> None:
    options, losses = checked(Options(*given)), Losses()
    with without_h5py_lock(), ExitStack() as stack:
        file = open_file(src, options, stack)
        if file and is_whole(op, file, dst, options):
            convert_whole(op, file, dst, options, losses)
        else:
            source = open_source(file or src, options, stack)
            job = job_for(op, source, options, holder_of(dst), losses)
            tally = Tally(options.progress, prod(job.shape), job.dtype.itemsize)
            with open_destination(dst, job, options, tally, losses) as (result, folder):
                job.run(result, folder, options.memory, tally)
    losses.warn()
