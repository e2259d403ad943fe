"""The name under which `api` knows the injection of one tile."""

from skytree.survey.selection.one_tile import recover

__all__ = ["recover"]
