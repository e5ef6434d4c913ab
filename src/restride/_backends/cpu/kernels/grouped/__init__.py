"""Emits the moves that handle several elements at a point: packing, unpacking and calibrating.

Each move is one native function. Threads claim its *tasks* (`frame.py`), which are tiles of two of
its loops. The function works a vector at a time along the inner one.

- `along.py` packs or unpacks where the unpacked elements are closest along the packed axis. A
  vector then holds whole groups, and the order of their fields is compiled into its shuffles.
- `across.py` does so along any other axis. A vector holds the same field of many words. It reads
  the fields from tables, so it also serves every irregular group.
- `search.py` finds the extremes of blocks.

`grouped/schedule.py` chooses among them.
"""
