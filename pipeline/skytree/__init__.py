"""Source extraction for astronomical surveys, on tiled max-trees."""

from __future__ import annotations

import importlib
from typing import TYPE_CHECKING, Any

from skytree.core.errors import SkytreeError

if TYPE_CHECKING:
    from skytree.api import Run, inject, open, run
    from skytree.arrays import Extracted, extract

__all__ = ["Extracted", "Run", "SkytreeError", "extract", "inject", "open", "run"]
__version__ = "0.1.0"


def __getattr__(name: str) -> Any:
    """Import the interface on first use, so that `skytree --help` is instant."""
    if name not in __all__:
        raise AttributeError(f"module 'skytree' has no attribute {name!r}")
    module = "arrays" if name in ("Extracted", "extract") else "api"
    return getattr(importlib.import_module(f"skytree.{module}"), name)


def __dir__() -> list[str]:
    return sorted({*globals(), *__all__})
