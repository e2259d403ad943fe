"""Source extraction for astronomical surveys, on tiled max-trees."""

from __future__ import annotations

import importlib
from typing import TYPE_CHECKING, Any

from skytree.errors import SkytreeError

if TYPE_CHECKING:
    from skytree.survey.finished import Run
    from skytree.survey.finished import open_run as open
    from skytree.survey.injection import inject
    from skytree.survey.runner import run

__all__ = ["Run", "SkytreeError", "inject", "open", "run"]
__version__ = "0.1.0"

# Imported on first use, so that `skytree --help` loads no NumPy.
_LAZY = {
    "Run": ("skytree.survey.finished", "Run"),
    "inject": ("skytree.survey.injection", "inject"),
    "open": ("skytree.survey.finished", "open_run"),
    "run": ("skytree.survey.runner", "run"),
}


def __getattr__(name: str) -> Any:
    if name not in _LAZY:
        raise AttributeError(f"module 'skytree' has no attribute {name!r}")
    module, attribute = _LAZY[name]
    return getattr(importlib.import_module(module), attribute)


def __dir__() -> list[str]:
    return sorted({*globals(), *_LAZY})
