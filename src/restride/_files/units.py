"""Units of length and time, for the formats that take only some of them."""

# Each has its size in meters or seconds, and its other spellings with its symbol first.
_LENGTHS = {
    "meter": (1.0, "m metre"),
    "kilometer": (1e3, "km kilometre"),
    "inch": (0.0254, "in inches"),
    "centimeter": (1e-2, "cm centimetre"),
    "millimeter": (1e-3, "mm millimetre"),
    "micrometer": (1e-6, "\N{MICRO SIGN}m \N{GREEK SMALL LETTER MU}m um micron micrometre"),
    "nanometer": (1e-9, "nm nanometre"),
    "angstrom": (1e-10, "\N{LATIN CAPITAL LETTER A WITH RING ABOVE}"),
    "picometer": (1e-12, "pm"),
}
_TIMES = {
    "second": (1.0, "s sec"),
    "day": (86400.0, "d"),
    "hour": (3600.0, "h hr"),
    "minute": (60.0, "min"),
    "millisecond": (1e-3, "ms msec"),
    "microsecond": (1e-6, "\N{MICRO SIGN}s \N{GREEK SMALL LETTER MU}s us usec"),
    "nanosecond": (1e-9, "ns"),
    "picosecond": (1e-12, "ps"),
}
_UNITS = _LENGTHS | _TIMES
_NAMES = {
    spelling: name
    for name, (_, others) in _UNITS.items()
    for word in (name, *others.split())
    for spelling in ((word, f"{word}s") if len(word) > 3 else (word,))
}


def unit_name(spelling: str | None) -> str | None:
    """An unknown unit keeps its spelling."""
    return _NAMES.get(spelling, spelling) if spelling else None


def unit_symbol(unit: str) -> str:
    return _UNITS[_NAMES[unit]][1].split()[0]


def ratio(unit: str | None, to: str | None) -> float | None:
    """How many of `to` make one `unit`, if the two measure the same thing."""
    unit, to = unit_name(unit), unit_name(to)
    if unit == to:
        return 1.0
    for table in (_LENGTHS, _TIMES):
        if unit in table and to in table:
            return float(f"{table[unit][0] / table[to][0]:.15g}")
    return None
