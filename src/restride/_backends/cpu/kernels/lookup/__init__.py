"""Emits the microkernels that read indices.

The one that picks takes a block (`frame.py`), and goes along its inner loop a *segment* at a
time. It first turns the segment's indices into a table of source offsets (`offsets.py`), with
vector arithmetic. A *mover* (`movers.py`) then reads the source through that table. So no mover
knows the indices' dtype, strides or mode, and each can see which rows come next and prefetch them.
Where all rows of a block use the same indices, the table is made once. `shuffle.py` and `panels.py`
then pick from several rows at a time.

`kernel.py` puts those parts together, and `schedule/picking.py` chooses them.
"""
