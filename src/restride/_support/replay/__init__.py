"""Repeats a calculation on integers for new integers, without the code that made it.

Planning a layout takes hundreds of Python calls, yet for a similar layout it takes the same
branches and only a few numbers come out differently. So the planner is run once on *unknowns*
(`unknown.py`), which behave as integers and write what is done to them on a *tape*. Each branch on
an unknown narrows the range that it may have. The tape becomes a *script* (`script.py`): one
straight Python function that checks those ranges and does the arithmetic. Where its checks hold, a
script gives exactly what the planner would.

Code that may meet unknowns needs to know three things:

- They have no hash, so they cannot enter a cache. A calculation that hashes one is not replayed.
- `int(n)` and `range(n)` tie the script to this value of `n`. That suits numbers that are compiled
  in. `min` and `max` tie it to this choice, and `smaller` and `larger` do not.
- A function marked `@opaque` or `@decisive` is not looked into. The script calls it again.
"""

from .marks import decisive, opaque
from .replays import Replays
from .unknown import larger, smaller

__all__ = ["Replays", "decisive", "larger", "opaque", "smaller"]
