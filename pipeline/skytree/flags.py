"""The bits of the catalog's `flags` column, under their public name."""

from skytree.catalog.flags import Flag

__all__ = ["Flag"]
