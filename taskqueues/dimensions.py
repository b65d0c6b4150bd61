"""Public functions on dimensions, whose results are identical to those of LUCI Swarming."""

from taskqueues.model.dimensions import (
    bot_dimensions_to_flat,
    dimensions_to_id,
    expand_dimensions_to_flats,
    hash_dimensions,
    split_id,
)

__all__ = [
    "bot_dimensions_to_flat",
    "dimensions_to_id",
    "expand_dimensions_to_flats",
    "hash_dimensions",
    "split_id",
]
