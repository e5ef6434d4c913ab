"""Emits the read of one resized number: a nest of sums, with the axis that goes first innermost."""

from collections.abc import Sequence
from math import gcd

import numpy as np

from restride._backends.convert import convert
from restride._backends.gpu.device_move import SCRATCH
from restride._backends.gpu.elements import ScalarMachine, as_number, as_words
from restride._backends.gpu.source import Source, Words
from restride._backends.number import Number
from restride._ir.conversion import Conversion
from restride._ir.filters import FRACTION_BITS, NEAREST
from restride._ir.move import SRC
from restride._ir.resample import UINT8, Resample

from .layout import WORD, Entry, Layout

_KINDS = {"uint8": "i32", "float32": "float", "float64": "double"}


class Sums:
    def __init__(self, source: Source, read: Resample) -> None:
        self._source, self._read = source, read
        self._scratch = f"ARRAY({source.device_move.buffers.index(SCRATCH)})"

    def at(self, operands: Sequence[str]) -> Words:
        source, read = self._source, self._read
        *axes, channel = self._entries(operands[-read.operands :])
        offsets = " + ".join(entry.offset for entry in (*axes, channel))
        address = source.let("GLOBAL const u8 *", f"{source.address(SRC, operands)} + {offsets}")
        if not read.fill:
            return self._value(address, axes)
        words = self._fill(operands[-1])
        with source.block(f"if ({' && '.join(entry.terms for entry in axes)})"):
            source.assign(words, self._value(address, axes))
        return words

    def _entries(self, operands: Sequence[str]) -> list[Entry]:
        """The compiler drops the loads of the fields that are not used."""
        source, (image, *coordinates), entries = self._source, operands, []
        layout = Layout.of(source.device_move.move, len(operands))
        row_bytes = source.value(layout.row_bytes, "i64")
        for at, values in enumerate(layout.coordinates):
            first = layout.starts[at] - layout.images.start * len(values) - values.start
            before = f"{source.value(first, 'i64')} + {image} * {source.value(len(values), 'i64')}"
            place = source.let("i64", f"({before} + {coordinates[at]}) * {WORD}")
            loads = [
                f"*(GLOBAL const i64 *)({self._scratch} + {row} * {row_bytes} + {place})"
                for row in range(len(Entry._fields))
            ]
            entries.append(Entry._make(source.let("i64", load) for load in loads))
        return entries

    def _fill(self, channel: str) -> Words:
        source, size = self._source, self._read.stored.itemsize
        first, *others = np.frombuffer(self._read.fill, f"<u{min(size, 4)}").reshape(
            -1, max(size // 4, 1)
        )
        words = [source.let("u32", source.value(int(word), "u32")) for word in first]
        for at, value in enumerate(others if np.any(np.not_equal(others, first)) else [], 1):
            with source.block(f"if ({channel} == {at})"):
                source.assign(words, [source.value(int(word), "u32") for word in value])
        return words

    def _value(self, address: str, axes: list[Entry]) -> Words:
        if self._read.filter == NEAREST:
            return self._load(address)
        if len(axes) == 2:
            is_forward = axes[0].is_forward
            axes = [
                Entry._make(
                    self._source.let("i64", f"{is_forward} ? {swapped} : {usual}")
                    for usual, swapped in zip(*pair, strict=True)
                )
                for pair in (axes, axes[::-1])
            ]
        total = self._sum(address, axes)
        return as_words(total.viewed("i64" if total.kind == "double" else "i32"))

    def _load(self, address: str) -> Words:
        size = self._read.dtype.itemsize
        alignment = gcd(size, self._source.device_move.alignment_in(SRC))
        return self._source.load(address, size, alignment=alignment)

    def _term(self, address: str) -> Number:
        dtype, stored = self._read.dtype, self._read.stored
        bits = as_number(self._source, self._load(address), dtype.itemsize)
        if stored == UINT8:
            return bits.resized(32)
        bits = bits if dtype == stored else convert(Conversion(dtype, stored), bits)
        return bits.viewed(_KINDS[stored.name])

    def _sum(self, address: str, axes: Sequence[Entry]) -> Number:
        """A float's sum starts at -0, which leaves any first term as it is."""
        if not axes:
            return self._term(address)
        source, (entry, *inner), stored = self._source, axes, self._read.stored
        machine, kind = ScalarMachine(source), _KINDS[stored.name]
        start = machine.constant(kind, 1 << FRACTION_BITS - 1 if stored == UINT8 else -0.0)
        total = Number(machine, kind, source.let("u32" if stored == UINT8 else kind, start))
        place = source.let("GLOBAL const u8 *", address)
        weights = source.let("GLOBAL const u8 *", f"{self._scratch} + {entry.weights}")
        left, size = source.name(), max(stored.itemsize, 4)
        with source.block(f"for (i64 {left} = {entry.terms}; {left} > 0; {left}--)"):
            weight = as_number(source, source.load(weights, size), size).viewed(kind)
            source.assign([total.value], [(total + self._sum(place, inner) * weight).value])
            source.line(f"{place} += {entry.stride}, {weights} += {entry.pitch};")
        if stored != UINT8:
            return total
        level = source.let("u32", f"min(max((int){total.value} >> {FRACTION_BITS}, 0), 255)")
        return Number(machine, kind, level)
