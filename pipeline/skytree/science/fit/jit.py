"""Numba, set up once: kernels that release the GIL and whose compiled code is cached safely."""

from __future__ import annotations

import contextlib
import functools
import hashlib
import inspect
import re
from collections.abc import Callable
from pathlib import Path
from typing import Any

import numba
from numba.core.caching import FunctionCache, IndexDataCacheFile, NullCache
from numba.cpython.unsafe import numbers

from skytree.core.compiling import announce_compile

__all__ = ["inline", "kernel", "trailing_zeros"]

# Numba takes any option that is left out from whichever caller is compiled first. The rounding
# would then depend on what was in the cache, as after an interrupted first run.
_OPTIONS: dict[str, Any] = {"error_model": "numpy", "fastmath": False, "no_cfunc_wrapper": True}
_KERNEL: dict[str, Any] = _OPTIONS | {"nogil": True, "forceinline": False, "_nrt": True}
_INLINE: dict[str, Any] = _OPTIONS | {
    "no_cpython_wrapper": True,
    "forceinline": True,
    "_nrt": False,
}

trailing_zeros: Any = numbers.trailing_zeros  # works inside kernels only


def kernel(function: Callable[..., Any] | None = None, /, **options: Any) -> Any:
    """`numba.njit(nogil=True, error_model="numpy", **options)`, cached on disk.

    Use it as `@kernel` or `@kernel(**options)`. Numba's own cache misses an edit to a callee in
    another file; this one is dropped when a file of the function's top-level package changes, if it
    defines kernels or is imported by one that does. A read-only install caches in the user's cache
    folder, or failing that not at all.
    """
    if function is None:
        return functools.partial(kernel, **options)
    dispatcher = numba.njit(**(_KERNEL | options))(function)
    if not numba.config.DISABLE_JIT:  # type: ignore[attr-defined]
        try:
            dispatcher._cache = _FolderCache(function)
        except RuntimeError:  # Numba found nowhere to write
            dispatcher._cache = _NoCache()
    return dispatcher


def inline(function: Callable[..., Any]) -> Any:
    """A step of a kernel, which allocates nothing and is not callable from Python.

    It compiles faster than a kernel and counts no references to its array arguments.
    """
    return numba.njit(**_INLINE)(function)


@functools.cache
def _hash_of_kernels(folder: Path) -> str:
    if (folder.parent / "__init__.py").exists():
        return _hash_of_kernels(folder.parent)
    paths = folder.glob("**/*.py" if (folder / "__init__.py").exists() else "*.py")
    sources = [(path.stem, path.read_bytes()) for path in sorted(paths)]
    kernels = b"".join(text for _, text in sources if re.search(rb"@(kernel|inline)", text))
    imported = (text for name, text in sources if f".{name} import".encode() in kernels)
    return hashlib.sha256(b"".join([Path(__file__).read_bytes(), kernels, *imported])).hexdigest()


class _NoCache(NullCache):
    def load_overload(self, sig: Any, target_context: Any) -> None:
        announce_compile()


class _FolderCache(FunctionCache):
    def __init__(self, function: Callable[..., Any]) -> None:
        super().__init__(function)
        self._cache_file = IndexDataCacheFile(
            cache_path=self.cache_path,
            filename_base=self._impl.filename_base,
            source_stamp=_hash_of_kernels(Path(inspect.getfile(function)).parent),
        )

    def load_overload(self, sig: Any, target_context: Any) -> Any:
        compiled = super().load_overload(sig, target_context)
        if compiled is None:
            announce_compile()
        return compiled

    def save_overload(self, sig: Any, data: Any) -> None:
        with contextlib.suppress(OSError):  # a full disk costs the next run a compile, no more
            super().save_overload(sig, data)
