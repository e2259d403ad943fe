"""Source extraction for astronomical surveys, on tiled max-trees."""

from __future__ import annotations

import importlib
from typing import TYPE_CHECKING, Any

from skytree.core.errors import SkytreeError

if TYPE_CHECKING:
    from skytree.api import Run, inject, open, run

__all__ = ["Run", "SkytreeError", "inject", "open", "run"]
__version__ = "0.1.0"


def __getattr__(name: str) -> Any:
    """Import the interface on first use, so that `skytree --help` is instant."""
    if name not in __all__:
        raise AttributeError(f"module 'skytree' has no attribute {name!r}")
    return getattr(importlib.import_module("skytree.api"), name)


def __dir__() -> list[str]:
    return sorted({*globals(), *__all__})
