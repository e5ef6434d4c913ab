"""Reads and allocates arrays: NumPy's by their fields, and tensors through DLPack's C interface."""

from abc import ABC, abstractmethod
from collections.abc import Callable
from enum import IntEnum
from typing import Any

from restride._backends.cpu.llvm.builder import Value, ValueLike
from restride._backends.cpu.sizes import LINE
from restride._backends.gpu.device_move import SECTOR, VECTOR

from .emitter import Emitter
from .objects import BYTES_DATA, IS_WRITEABLE, ArrayField, ObjectField
from .workspace import Workspace

_DLPACK_COMPLEX, _DLPACK_CUDA = 5, 2


class Reader(ABC):
    """Writes layouts as words, and addresses into the workspace."""

    def __init__(self, e: Emitter, space: Workspace) -> None:
        self.e, self.b, self.space = e, e.b, space

    def begin(self) -> None:
        """Steps aside if even reading the arrays would be slow."""
        return

    def inspect(self, items: Value, count: Value, out: Value, parameters: Value) -> Value:
        """Asks about the library's state, and gives one word to write for it."""
        return self.b.word(0)

    def spell_placement(self, count: Value, in_place: Value, out: Value) -> None:
        """Writes what a device's code depends on, beyond the layouts."""
        return

    def written(self, out: Value) -> Value:
        """Tells the library that `out` has changed. It gives whether that has raised."""
        return self.b.constant(0, "i1")

    @abstractmethod
    def reads_in_place(self, kind: Value, parameter: Value) -> Value: ...

    @abstractmethod
    def spell_input(self, items: Value, index: Value) -> None: ...

    @abstractmethod
    def spell_array(self, array: Value, place: Value) -> None:
        """Writes its layout, and puts its address at this place."""

    @abstractmethod
    def spell_out(self, out: Value) -> None: ...

    @abstractmethod
    def allocate(self, record: Any, no_memory: str) -> Value:
        """A new result, whose address it writes."""


class NumPyReader(Reader):
    def reads_in_place(self, kind: Value, parameter: Value) -> Value:
        e, b = self.e, self.b
        is_indices = b.variable(b.constant(0, "i1"))
        with b.when(e.is_a(parameter, "ndarray")):
            answer = e.call("PyObject_GetAttr", kind, e["has_index_array"])
            is_indices.set(e.is_same(answer, e["False"]).equals(0))
        return is_indices.get()

    def spell_array(self, array: Value, place: Value) -> None:
        self.b.set_field(self.space.addresses, place, self.e.field(array, ArrayField.DATA))
        self.e.put_layout(array)

    def spell_input(self, items: Value, index: Value) -> None:
        """An array that is like the one before it is not written again."""
        e, b = self.e, self.b
        this, is_new, is_like = b.field(items, index), b.label(), b.label()
        b.jump_if(e.is_a(this, "ndarray").equals(0), e.fail)
        b.set_field(self.space.addresses, index + 1, e.field(this, ArrayField.DATA))
        b.jump_if(index.equals(0), is_new)
        last = b.field(items, index - 1)
        b.jump_if(e.field(this, ArrayField.DTYPE).differs(e.field(last, ArrayField.DTYPE)), is_new)
        rank = e.small_field(this, ArrayField.RANK)
        b.jump_if(rank.differs(e.small_field(last, ArrayField.RANK)), is_new)
        with b.loop(rank) as axis:
            for field in (ArrayField.SHAPE, ArrayField.STRIDES):
                mine, other = (b.field(e.field(array, field), axis) for array in (this, last))
                b.jump_if(mine.differs(other), is_new)
        b.jump(is_like)
        b.place(is_new)
        e.require_room()
        e.put(index)
        e.put_layout(this)
        b.place(is_like)

    def spell_out(self, out: Value) -> None:
        e, b = self.e, self.b
        b.jump_if(e.is_a(out, "ndarray").equals(0), e.fail)
        b.jump_if((e.small_field(out, ArrayField.FLAGS) & IS_WRITEABLE).equals(0), e.fail)
        self.spell_array(out, b.word(0))

    def allocate(self, record: Any, no_memory: str) -> Value:
        """A large one is an aligned view of new bytes. NumPy takes over a dtype's reference."""
        e, b = self.e, self.b
        memory, data, extent = b.variable(0), b.variable(0), b.buffer(1)
        with b.when(record.aligned_bytes.differs(0)):
            b.set_field(extent, 0, record.aligned_bytes)
            e.call("Py_IncRef", e["byte"])
            memory.set(e.call("new_array", e["ndarray"], e["byte"], 1, extent, 0, 0, 0, 0))
            b.jump_if(memory.get().equals(0), no_memory)
            data.set((e.field(memory.get(), ArrayField.DATA) + (LINE - 1)) & -LINE)
        rank = e.field(record.shape, ObjectField.SIZE) >> 3
        strides = b.select(record.strides.differs(0), record.strides + BYTES_DATA, 0)
        flags = b.select(data.get().differs(0), b.word(IS_WRITEABLE), 0)
        e.call("Py_IncRef", record.dtype)
        layout = record.dtype, rank, record.shape + BYTES_DATA, strides
        result = e.call("new_array", e["ndarray"], *layout, data.get(), flags, 0)
        with b.when(result.equals(0)):
            e.call("Py_DecRef", memory.get())
            b.jump(no_memory)
        with b.when(memory.get().differs(0)):
            e.call("set_base", result, memory.get())
        b.set_field(self.space.addresses, 0, e.field(result, ArrayField.DATA))
        return result


class _Tensor(IntEnum):
    """The words of DLPack's `DLTensor`. One of them holds both the rank and the dtype."""

    DATA, DEVICE, RANK_AND_DTYPE, SHAPE, STRIDES, OFFSET, WORDS = range(7)


class TensorReader(Reader):
    def __init__(self, e: Emitter, space: Workspace) -> None:
        super().__init__(e, space)
        self._described = e.b.buffer(_Tensor.WORDS)

    def begin(self) -> None:
        """Under a function transform, reading a tensor raises. The first state is that one."""
        self._require_idle(0, 2)

    def _require_idle(self, start: ValueLike, stop: ValueLike) -> None:
        e, b = self.e, self.b
        with b.loop(stop, start, 2) as at:
            ask, expected = (b.field(e["idle_state"] + e["tuple_items"], at + n) for n in (0, 1))
            answer = e.call("PyObject_Vectorcall", ask, 0, 0, 0)
            b.jump_if(e.is_same(answer, expected).equals(0), e.fail)

    def _is_tensor(self, value: Value) -> Value:
        return self.e.is_a(value, "tensor") | self.e.is_a(value, "parameter")

    def _require_tensor(self, value: Value) -> None:
        self.b.jump_if(self._is_tensor(value).equals(0), self.e.fail)

    def _call_with(self, function: str, tensor: Value) -> Value:
        passed = self.b.buffer(1)
        self.b.set_field(passed, 0, tensor)
        return self.e.call("PyObject_Vectorcall", self.e[function], passed, 1, 0)

    def reads_in_place(self, kind: Value, parameter: Value) -> Value:
        return self._is_tensor(parameter)

    def inspect(self, items: Value, count: Value, out: Value, parameters: Value) -> Value:
        """Gives whether a gradient is needed. It steps aside from a trace or a negated view."""
        e, b = self.e, self.b
        self._require_idle(2, e.field(e["idle_state"], ObjectField.SIZE))
        with b.loop(e.field(parameters, ObjectField.SIZE)) as index:
            value = b.field(parameters + e["tuple_items"], index)
            with b.when(self._is_tensor(value)):
                self._inspect(value, lambda: b.jump(e.fail))
        needs_gradient = b.variable(0)
        with b.loop(count + out.differs(e["None"]).cast("zext", "i64")) as index:
            tensor = b.select(index < count, b.field(items, b.minimum(index, count - 1)), out)
            self._require_tensor(tensor)
            self._inspect(tensor, lambda: needs_gradient.set(b.word(1)))
        return needs_gradient.get()

    def _inspect(self, tensor: Value, if_it_needs_gradient: Callable[[], None]) -> None:
        e, b = self.e, self.b
        b.jump_if(e.is_same(self._call_with("is_negated", tensor), e["False"]).equals(0), e.fail)
        flag = e.call("PyObject_GetAttr", tensor, e["requires_grad"])
        with b.when(e.is_same(flag, e["False"]).equals(0)):
            is_wanted = e.call("PyObject_Vectorcall", e["wants_gradients"], 0, 0, 0)
            with b.when(e.is_same(is_wanted, e["False"]).equals(0)):
                if_it_needs_gradient()

    def _field(self, field: _Tensor) -> Value:
        return self.b.field(self._described, field)

    def spell_array(self, array: Value, place: Value) -> None:
        e, b = self.e, self.b
        self._require_tensor(array)
        e.give_up_if((e.call("read_tensor", array, self._described) & 1).differs(0))
        kind, data = self._field(_Tensor.RANK_AND_DTYPE), self._field(_Tensor.DATA)
        rank = kind & 0xFFFF_FFFF
        # A complex tensor may be a conjugate view, which DLPack does not show.
        is_complex = (kind >> 32 & 0xFF).equals(_DLPACK_COMPLEX)
        b.jump_if(data.equals(0) | is_complex | (rank > 64), e.fail)
        b.set_field(self.space.addresses, place, data + self._field(_Tensor.OFFSET))
        e.require_room()
        e.put(self._field(_Tensor.DEVICE))
        e.put(kind)
        with b.when((kind >> 40 & 0xFF).equals(8)):  # DLPack shows uint4 and its kin as bytes.
            dtype = e.call("PyObject_GetAttr", array, e["dtype"])
            e.give_up_if(dtype.equals(0))
            e.put(dtype)  # PyTorch's dtypes are never freed.
            e.call("Py_DecRef", dtype)
        e.put_axes(rank, self._field(_Tensor.SHAPE), self._field(_Tensor.STRIDES))

    def spell_input(self, items: Value, index: Value) -> None:
        self.spell_array(self.b.field(items, index), index + 1)

    def spell_out(self, out: Value) -> None:
        self.spell_array(out, self.b.word(0))

    def spell_placement(self, count: Value, in_place: Value, out: Value) -> None:
        """On CUDA, those are the stream and `alignments_of`. The last tensor read tells where."""
        e, b = self.e, self.b
        device, stream = self._field(_Tensor.DEVICE), b.buffer(1)
        with b.when((device & 0xFFFF_FFFF).equals(_DLPACK_CUDA)):
            b.set_field(stream, 0, 0)
            status = e.call("current_stream", _DLPACK_CUDA, device >> 32, stream)
            e.give_up_if((status & 1).differs(0))
            e.put(b.field(stream, 0))
            self._spell_alignment(b.word(0), out.differs(e["None"]).cast("zext", "i64"), SECTOR)
            self._spell_alignment(b.word(1), count + 1)
            with b.loop(count + 1 + in_place, count + 1) as place:
                self._spell_alignment(place, place + 1)

    def _spell_alignment(self, start: Value, stop: Value, most: int = VECTOR) -> None:
        bits = self.b.variable(most)
        with self.b.loop(stop, start) as place:
            bits.set(bits.get() | self.b.field(self.space.addresses, place))
        self.e.put(bits.get() & -bits.get())

    def written(self, out: Value) -> Value:
        answer = self._call_with("written", out)
        self.e.call("Py_DecRef", answer)
        return answer.equals(0)

    def allocate(self, record: Any, no_memory: str) -> Value:
        e, b = self.e, self.b
        result = e.call("PyObject_Vectorcall", record.allocate, 0, 0, 0)
        e.give_up_if(result.equals(0))
        has_failed = (e.call("read_tensor", result, self._described) & 1).differs(0)
        with b.when(has_failed | self._field(_Tensor.DATA).equals(0)):
            e.call("PyErr_Clear")
            e.call("Py_DecRef", result)
            b.jump(e.fail)
        b.set_field(
            self.space.addresses, 0, self._field(_Tensor.DATA) + self._field(_Tensor.OFFSET)
        )
        return result
