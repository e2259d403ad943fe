"""A way to hear of a compile without importing the compiler."""

from __future__ import annotations

from collections.abc import Callable

_listeners: list[Callable[[], object]] = []


def on_compile(listener: Callable[[], object]) -> None:
    """Call `listener` once, when this process next has to compile a kernel."""
    _listeners.append(listener)


def announce_compile() -> None:
    while _listeners:
        _listeners.pop()()
