"""Emits the moves that handle several elements at a point: packing, unpacking and calibrating.

A block is a tile of two loops (`frame.py`), and is done a vector at a time along the inner one.

- `along.py` packs or unpacks where the unpacked elements are closest along the packed axis. A
  vector then holds whole groups, and the order of their fields is compiled into its shuffles.
- `across.py` does so along any other axis. A vector holds the same field of many words. It reads
  the fields from tables, so it also serves every irregular group.
- `search.py` finds the extremes of blocks.

`schedule/grouped.py` chooses among them.
"""
