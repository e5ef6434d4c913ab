"""Turns photographs of any sizes into a model's batch, with the bits of Pillow's resizing."""

from ._images.config import from_config
from ._images.prepare import prepare

__all__ = ["from_config", "prepare"]
