"""One adapter for each format, which alone imports that format's library.

An adapter has a `Reader`. If the format can be written, it also has these:

- `create`, a context that gives the array to write into, and publishes it at its end;
- `CODECS`, the compressions that it knows;
- `require_replaceable`, which refuses an existing file that holds more than the one array,
  and raises `WrongFormatError` if it is not of this format.
"""
