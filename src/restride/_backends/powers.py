"""Powers of two."""


def floor_power_of_two(number: int) -> int:
    return 1 << number.bit_length() - 1


def ceil_power_of_two(number: int) -> int:
    return 1 << (number - 1).bit_length()
