"""Lists of hand-made moves that mix reads, steps and buffers. As a script, it runs them."""

import numpy as np

from tests.support import internals
from tests.support.arrays import DENSE, Layout, assert_same_bytes, memory_of, random_array
from tests.support.devices import Device, OpenClDevice

F4 = np.dtype("f4")


class Mixture:
    """The buffers of one call, and its moves, which are given as views into those buffers."""

    def __init__(self, shape, dtype, layout=DENSE):
        self.buffers, self.on_host, self.moves = [], set(), []
        self.out = self.array(shape, dtype, layout)

    def array(self, shape, dtype, layout=DENSE, values=None, on_host=False):
        """Adds a buffer. Its floats are ordinary numbers unless `values` are given."""
        array = random_array(shape, dtype, layout, seed=len(self.buffers))
        if values is not None:
            array[...] = values
        elif array.dtype.kind == "f":
            array[...] = np.random.default_rng(len(self.buffers)).uniform(0.5, 9, shape)
        if on_host:
            self.on_host.add(len(self.buffers))
        self.buffers.append(array)
        return array

    def indices(self, shape, dtype, extent, layout=DENSE, on_host=False):
        low = 0 if np.dtype(dtype).kind == "u" else -2 * extent
        values = np.random.default_rng(extent).integers(low, 2 * extent, shape)
        return self.array(shape, dtype, layout, values, on_host)

    def _operand(self, part, shape):
        memory = memory_of(part)[0]
        (number,) = (n for n, a in enumerate(self.buffers) if np.may_share_memory(memory, a))
        offset = part.ctypes.data - self.buffers[number].ctypes.data
        return number, offset, np.broadcast_to(part, shape)

    def move(self, dst, src, *steps, lookup=None):
        """`src` may be a scalar. A step is a dtype, or an operation, a dtype, a parameter, a tie.

        `lookup` is the indices, a mode, and a view that has the axes which they count through.
        """
        fields, parameters, constant = [], [], None
        for step in steps:
            if type(step) is tuple and len(step) > 2:
                parameters.append(self._operand(step[2], dst.shape))
                fields.append((step[0], np.dtype(step[1]), step[2].dtype, *step[3:]))
            else:
                fields.append((step[0], np.dtype(step[1])) if type(step) is tuple else step)
        if np.isscalar(src):
            constant, source = src.tobytes(), (0, 0, np.broadcast_to(src, dst.shape))
        else:
            source = self._operand(src, dst.shape)
        if lookup:
            indices, mode, axes = lookup
            digits = list(zip(axes.shape, axes.strides, strict=True))
            lookup = self._operand(indices, dst.shape), mode, digits
        target = self._operand(dst, dst.shape)
        self.moves.append(
            internals.numbered_move(target, source, fields, parameters, constant, lookup)
        )

    def result(self, device, name=None):
        """Without the name of a back end, NumPy runs the moves."""
        placed = [a if n in self.on_host else device.put(a) for n, a in enumerate(self.buffers)]
        internals.run_moves(self.moves, name, *placed)
        return device.get(placed[0])

    def check(self, device):
        """All bytes of the output and around it are the reference's, but a NaN may be any NaN."""
        got, expected = self.result(device, device.name), self.result(Device())
        assert got.tobytes() != self.out.tobytes()
        if got.dtype.kind == "f":
            both = np.isnan(got) & np.isnan(expected)
            got[both] = expected[both] = 0
        assert_same_bytes(memory_of(got)[0], memory_of(expected)[0])


def letterbox():
    """A transposed inside and constant borders, under steps with parameters on the host."""
    m = Mixture((3, 50, 72), "f4")
    image = m.array((40, 61, 3), "u1", Layout(offset=1))
    mean = m.array((3, 1, 1), "f8", on_host=True)
    scale = m.array((1,), "u1", values=3, on_host=True)
    steps = ("multiply", F4, scale), ("subtract", F4, mean)
    m.move(m.out[:, 4:44, 5:66], image.transpose(2, 0, 1), *steps)
    for border in (m.out[:, :4], m.out[:, 44:], m.out[:, 4:44, :5], m.out[:, 4:44, 66:]):
        m.move(border, np.uint8(114), *steps)
    return m


def wide_constants():
    """A chunk of the output takes more than a vector of the constant."""
    m = Mixture((2, 640), "u1")
    row = m.array((640,), "f2")
    m.move(m.out[0], np.float64(7.25), ("multiply", "f8", row))
    m.move(m.out[1], np.int16(-300), ("subtract from", "i2", row[::-1]), np.dtype("i1"))
    return m


def subsets_of_parameters():
    """Buffers of different alignments are sources in one move and parameters in another."""
    m = Mixture((4, 16, 64), "f4")
    arrays = [m.array((16, 64), "f4", Layout(offset=at)) for at in (0, 4, 8, 1, 0)]
    a, b, c, d, e = arrays
    m.move(m.out[0], e, ("add", F4, b), ("multiply", F4, a), ("subtract", F4, b[::-1]))
    m.move(m.out[1], b, ("subtract from", F4, d[:1]), ("add", F4, c[:, :1]))
    m.move(m.out[2], d)
    m.move(m.out[3], a, *[("add", F4, arrays[at % 5]) for at in range(12)])
    return m


def host_parameters():
    """Their sizes are not whole words, and some are reversed, large, or unused."""
    m = Mixture((4, 70_001), "i4")
    x = m.array((70_001,), "i2")
    m.array((0,), "f4", on_host=True)
    for row, (size, dtype) in enumerate([(1, "u1"), (3, "i2"), (4001, "i1"), (70_001, "u1")]):
        given = m.array((size,), dtype, Layout(steps=(-1,) * (row % 2)), on_host=True)
        m.move(m.out[row, :size], x[:size], ("add", "i4", given))
    return m


def crops(count=20):
    """Each is of another array, and has its own strides and its own parameter."""
    m = Mixture((count, 3, 24, 32), "f2")
    images = [m.array((30 + at, 40 + 4 * at, 3), "u1") for at in range(count)]
    gains = m.array((count, 3, 1, 1), "f4")
    for at, image in enumerate(images):
        crop = image[at % 5 :, at % 7 :][:24, :32].transpose(2, 0, 1)
        m.move(m.out[at], crop, ("multiply", F4, gains[at]))
    return m


def lookups_beside_others():
    m = Mixture((5, 12, 48), "f4")
    x, table = m.array((12, 48), "f4"), m.array((9, 7), "i2", Layout(padding=(0, 1)))
    rows = m.indices((12, 1), "i8", 12, Layout(steps=(-1, 1)))
    bias = m.array((48,), "f4")
    columns = m.indices((48,), "u1", 48, on_host=True)
    each = m.indices((12, 48), ">i2", 63, Layout(order=(1, 0)))
    m.move(m.out[0], x[:1], lookup=(rows, "wrap", x[:, 0]))
    m.move(m.out[1], x[:, :1], ("add", F4, bias), lookup=(columns, "clip", x[0]))
    m.move(m.out[2], table[:1, :1], ("multiply", F4, x), lookup=(each, "wrap", table))
    m.move(m.out[3], x[::-1], ("negative", F4))
    m.move(m.out[4], np.float32(2))
    return m


def picked_images(shape=(32, 48), mode="clip", layout=DENSE):
    """Images are picked by two loops of indices, normalized, and written with channels first."""
    m = Mixture((2, 3, 3, *shape), "f4")
    images, mean = m.array((7, *shape, 3), "u1", layout), m.array((*shape, 3), "f4")
    picks = m.array((2, 3, 1, 1, 1), "i4", values=np.reshape([6, 0, -1, 3, -7, 2], (2, 3, 1, 1, 1)))
    steps = ("multiply", F4, m.array((1,), "f4", on_host=True)), ("subtract", F4, mean.T.mT)
    m.move(m.out, images[0].T.mT, *steps, lookup=(picks[:, ::-1], mode, images[:, 0, 0, 0]))
    return m


def picked_odd_images():
    return picked_images((37, 45), "wrap", Layout(steps=(-1, 1, 1, 1), offset=1))


MIXTURES = [
    letterbox,
    wide_constants,
    subsets_of_parameters,
    host_parameters,
    crops,
    lookups_beside_others,
    picked_images,
    picked_odd_images,
]

if __name__ == "__main__":
    from tests.support import arrays

    arrays.GUARD = 0  # So that a checker sees the first byte past a view.
    internals.pretend_opencl_shares_like_cuda(internals.FOR_GOOD)
    for make in MIXTURES:
        make().check(OpenClDevice())
    print("all samples are right")
