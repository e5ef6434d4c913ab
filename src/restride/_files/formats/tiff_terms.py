"""The words in which TIFF, ImageJ and OME describe an image."""

from collections.abc import Mapping

from restride._ir.view import DType

from ..description import Axis

# tifffile has a letter for each axis. Those that are not here, Q and I among them, say nothing.
AXES: Mapping[str, Axis] = {
    "X": Axis("x", "space"),
    "Y": Axis("y", "space"),
    "Z": Axis("z", "space"),
    "T": Axis("t", "time"),
    "C": Axis("c", "channel"),
    "S": Axis("s", "channel"),
    "A": Axis("angle"),
    "P": Axis("phase"),
    "R": Axis("tile"),
    "H": Axis("lifetime"),
    "E": Axis("lambda"),
    "L": Axis("exposure"),
    "V": Axis("event"),
    "M": Axis("mosaic"),
}
# Each model of colour has its PhotometricInterpretation and its number of samples.
MODELS = {
    "grey": (1, 1),
    "rgb": (2, 3),
    "cmyk": (5, 4),
    "ycbcr": (6, 3),
    "cielab": (8, 3),
    "icclab": (9, 3),
    "itulab": (10, 3),
}
WHITE_IS_ZERO, PALETTE = 0, 3
# What the first of the ExtraSamples adds to the model's name.
ALPHAS = {0: "", 1: "a premultiplied", 2: "a"}
RESOLUTION_UNITS = {2: "inch", 3: "centimeter", 4: "millimeter", 5: "micrometer"}
GDAL_NODATA = 42113
# For each axis, OME's attributes for its spacing and for a plane's place along it.
OME_AXES = {
    "X": ("PhysicalSizeX", "PositionX"),
    "Y": ("PhysicalSizeY", "PositionY"),
    "Z": ("PhysicalSizeZ", "PositionZ"),
    "T": ("TimeIncrement", "DeltaT"),
}
OME_NO_UNIT = "reference frame"
# ImageJ's keys for an axis's unit and spacing. It counts an origin in pixels, backwards.
IMAGEJ_AXES = {
    "X": ("unit", ""),
    "Y": ("yunit", ""),
    "Z": ("zunit", "spacing"),
    "T": ("tunit", "finterval"),
}
# The keys of tifffile's own description that give the layout.
SHAPED_KEYS = frozenset({"shape", "axes", "truncated"})


def black_of(dtype: DType, bits: int) -> int:
    """The stored number that is black where 0 is white."""
    return (1 << bits - (dtype.kind == "i")) - 1 if dtype.kind in "iu" else 1
