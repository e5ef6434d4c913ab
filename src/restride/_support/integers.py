"""Rounding of whole numbers."""


def ceil_div(number: int, divisor: int) -> int:
    return -(-number // divisor)


def round_up(number: int, multiple: int) -> int:
    return number + -number % multiple


def even_share(total: int, most: int) -> int:
    """The least size that cuts `total` into as few parts as `most` does."""
    return ceil_div(total, ceil_div(total, most)) if total else 1


def floor_power_of_two(number: int) -> int:
    return 1 << number.bit_length() - 1


def ceil_power_of_two(number: int) -> int:
    return 1 << (number - 1).bit_length()
