"""Records a calculation, and writes its tape out as one Python function.

A script's text holds only integers, operators and names that are made here. Every other object
reaches it through its globals.
"""

from collections.abc import Callable, Sequence
from typing import Any

from .unknown import RUNNING_TAPE, Tape, Unknown

# With inputs this small, the bounds alone show that most results fit in a word.
_INPUT_BOUNDS = (-1 << 40, 1 << 40)
_ANY = (-1 << 64, 1 << 64)

# It takes the numbers. If a check fails, it gives that check's number instead of the result.
Script = Callable[..., Any]


def record(function: Callable[..., Any], numbers: Sequence[int], varies: Sequence[bool]) -> Script:
    """The script of `function(*numbers)`. It is tied to the numbers that do not vary.

    The result may hold unknowns only inside tuples and lists, and must not be an integer.
    """
    tape = Tape()
    inputs = [tape.add("", (), number, _ANY) for number in numbers]
    for unknown, is_free in zip(inputs, varies, strict=True):
        is_small = _INPUT_BOUNDS[0] < unknown.value < _INPUT_BOUNDS[1]
        unknown.low, unknown.high = _INPUT_BOUNDS if is_free and is_small else (unknown.value,) * 2
    token = RUNNING_TAPE.set(tape)
    try:
        result = function(*[n.value if n.low == n.high else n for n in inputs])
    finally:
        RUNNING_TAPE.reset(token)
    return _Writer(tape).script(inputs, result)


class _Writer:
    """Goes through a tape backwards, so that it can leave out the steps that nothing uses."""

    def __init__(self, tape: Tape) -> None:
        self._steps = tape.steps
        self._names = {id(step): f"n{at}" for at, step in enumerate(tape.steps)}
        self._used: set[int] = set()
        self._globals: dict[str, Any] = {"new": tuple.__new__}

    def script(self, inputs: Sequence[Unknown], result: Any) -> Script:
        lines = [f"return {self._text(result)}"]
        for at, step in reversed(list(enumerate(self._steps))):
            name, is_checked = self._names[id(step)], step.bounds != step.given_bounds
            if not is_checked and id(step) not in self._used:
                continue
            formula = step.formula.format(*map(self._text, step.inputs))
            if step.low == step.high and is_checked:  # All later steps use its value instead.
                is_comparison = step.given_bounds == (0, 1)
                test = f"not ({formula})" if is_comparison and step.low else formula
                wrong = test if is_comparison else f"({formula or name}) != {step.low}"
                lines.append(f"if {wrong}: return {at}")
                continue
            if is_checked:
                low, high = step.given_bounds
                tests = [f"{name} < {step.low}"] * (step.low > low)
                tests += [f"{name} > {step.high}"] * (step.high < high)
                lines.append(f"if {' or '.join(tests)}: return {at}")
            if formula:
                lines.append(f"{name} = {formula}")
        lines.append(f"def script({', '.join(self._names[id(step)] for step in inputs)}):")
        exec("\n ".join(reversed(lines)), self._globals)
        script: Script = self._globals.pop("script")
        return script

    def _text(self, value: Any) -> str:
        return self._varying(value) or self._constant(value)

    def _constant(self, value: Any) -> str:
        if type(value) is int:
            return f"({value})"
        name = f"g{len(self._globals)}"
        self._globals[name] = value
        return name

    def _varying(self, value: Any) -> str | None:
        """The expression that makes a value, or None if it holds no unknown."""
        kind = type(value)
        if kind is Unknown:
            if value.low == value.high:
                return f"({value.low})"
            self._used.add(id(value))
            return self._names[id(value)]
        if kind is not list and not isinstance(value, tuple):
            return None
        texts = list(map(self._varying, value))
        if not any(texts):
            return None
        items = "".join(
            f"{text or self._constant(item)}, " for text, item in zip(texts, value, strict=True)
        )
        if kind is list or kind is tuple:
            return f"[{items}]" if kind is list else f"({items})"
        return f"new({self._constant(kind)}, ({items}))"
