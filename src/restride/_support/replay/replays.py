"""Keeps the scripts of one function, and decides when to record another."""

from collections.abc import Callable, Sequence
from typing import Any

from restride._support.lock import BUILD_LOCK

from .script import Script, record

# Recording takes about as long as this many plain calls. Each call, plain or replayed, earns one,
# so recording never takes much longer than plain calls alone would have.
_RECORDING_PRICE = 16
# Two calls show which numbers vary. After them, a few scripts may be recorded on credit.
_FIRST_CREDIT = 6 * _RECORDING_PRICE
_PLAIN_CALLS = 2
_MAX_SCRIPTS = 128

# A script, and for each of its checks the branch to try when that fails.
_Branch = tuple[Script, dict[int, Any]]


class Replays:
    """The scripts form a tree, in which a failed check leads to the scripts that differ there."""

    def __init__(self, function: Callable[..., Any]) -> None:
        self._function = function
        self._first: Sequence[int] = ()
        self._varies: list[bool] = []
        self._roots: dict[int, _Branch] = {}
        self._script_count = self._spent = 0
        self._is_recordable = True
        self.hits = self.misses = 0

    def replay(self, numbers: Sequence[int]) -> Any:
        """`function(*numbers)`, or None if no script covers these numbers."""
        branch = self._roots.get(0)
        while branch:
            result = branch[0](*numbers)
            if type(result) is not int:
                self.hits += 1
                return result
            branch = branch[1].get(result)
        return None

    def call(self, numbers: Sequence[int]) -> Any:
        """`function(*numbers)`, by a script if there is one or one is worth recording."""
        if (result := self.replay(numbers)) is not None:
            return result
        with BUILD_LOCK:
            self._note(numbers)
            credit = _FIRST_CREDIT + self.hits + self.misses - self._spent
            if self._is_recordable and self.misses > _PLAIN_CALLS and credit >= _RECORDING_PRICE:
                self._spent += _RECORDING_PRICE
                try:
                    script = record(self._function, numbers, self._varies)
                except TypeError:  # It hashed an unknown, or made a float of one.
                    self._is_recordable = False
                else:
                    self._attach(script, numbers)
                    return script(*numbers)
        return self._function(*numbers)

    def _note(self, numbers: Sequence[int]) -> None:
        """A number counts as varying once it has, and scripts that are tied to it are dropped."""
        self.misses += 1
        if self.misses == 1:
            self._first, self._varies = numbers, [False] * len(numbers)
        changes = zip(self._varies, self._first, numbers, strict=True)
        varies = [did or old != new for did, old, new in changes]
        if varies != self._varies or self._script_count >= _MAX_SCRIPTS:
            self._roots, self._script_count, self._varies = {}, 0, varies

    def _attach(self, script: Script, numbers: Sequence[int]) -> None:
        branches, failed = self._roots, 0
        while failed in branches:
            earlier, branches = branches[failed]
            if type(failed := earlier(*numbers)) is not int:  # Another thread has just added it.
                return
        branches[failed] = script, {}
        self._script_count += 1
