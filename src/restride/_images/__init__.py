"""The arguments of `restride.images`: boxes, fits, PIL images and processors' configs."""
