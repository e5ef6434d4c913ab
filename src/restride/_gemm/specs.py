"""What the planner of a product and its emitters, `items.py` and `microkernel.py`, agree on."""

from typing import Any

from restride._backends.cpu.code.functions import Routine
from restride._backends.cpu.code.processor import InstructionSet, Processor
from restride._support.named_tuple import NamedTuple

FLOAT = 4
VECTORS = 2
_MAX_ROWS = 12


def panel_width(isa: InstructionSet) -> int:
    return VECTORS * isa.vector_bytes // FLOAT


def most_rows(isa: InstructionSet) -> int:
    """Returns how many rows of sums fit in the registers, leaving four for A and B."""
    return min((isa.registers - 4) // VECTORS, _MAX_ROWS)


class ItemKernel(NamedTuple):
    """Its operands are A, B, the result, the bias, its `Job`, and the number of the item."""

    unresolved: tuple[bool, ...] = (False,) * 5 + (True,)

    def describe(self) -> str:
        return "a product of panels"

    def emit(self, cpu: Processor) -> str:
        return Routine(f"{__package__}.items").emit(cpu)


class Job(NamedTuple):
    """The words of a product: integers here, and IR values in `items.py`. Strides are in bytes."""

    row_items: Any
    column_items: Any
    item_height: Any  # The height and the width of an item are counted in panels.
    item_width: Any
    panels: Any
    band_panels: Any
    height: Any
    columns: Any
    depth: Any
    slice_depth: Any
    microkernel: Any
    last_microkernel: Any  # For the last panel of each band, which may have fewer rows.
    a_by_matrix: Any
    b_by_matrix: Any
    c_by_matrix: Any
    c_by_band: Any
    c_by_row: Any
    c_by_column: Any
    bias_by_matrix: Any
    bias_by_band: Any
    bias_by_row: Any
    bias_by_column: Any
