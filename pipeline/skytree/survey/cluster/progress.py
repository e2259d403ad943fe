"""Telling the user how a run is going: a bar on a terminal, a line now and then in a log."""

from __future__ import annotations

import shutil
import sys
import time
from collections.abc import Iterator
from contextlib import contextmanager
from datetime import timedelta
from typing import Any

LOG_SECONDS = 60


class Progress:
    """Writes to standard error, unless told to be quiet."""

    def __init__(self, quiet: bool) -> None:
        self._quiet = quiet
        self._bar: Any = None
        self._total = self._done = 0
        self._first: tuple[float, int] | None = None
        self._logged = 0.0

    def say(self, line: str) -> None:
        if self._bar is not None:
            self._bar.write(line, file=sys.stderr)
        elif not self._quiet:
            print(line, file=sys.stderr, flush=True)

    @contextmanager
    def counting(self, pixels: int) -> Iterator[None]:
        self._total, self._done, self._first = pixels, 0, None
        watched = sys.stderr.isatty() or type(sys.stderr).__module__.startswith("ipykernel")
        if self._quiet or not watched or not pixels:
            yield
            return
        from tqdm import tqdm

        width, height = shutil.get_terminal_size()  # tqdm hides on a terminal that gives no size
        self._bar = tqdm(
            total=pixels, unit="px", unit_scale=True, leave=False, ncols=width - 1, nrows=height
        )
        try:
            yield
        finally:
            self._bar.close()
            self._bar = None

    def advance(self, pixels: int) -> None:
        self._done += pixels
        now = time.monotonic()
        if self._bar is not None:
            self._bar.update(pixels)
        elif self._first is None:  # the pace is taken from here, past start-up
            self._first, self._logged = (now, self._done), now
        elif pixels and now - self._logged >= LOG_SECONDS:
            self._logged = now
            pace = (now - self._first[0]) / (self._done - self._first[1])
            left = timedelta(seconds=round(pace * (self._total - self._done)))
            share = self._done / self._total
            self.say(f"{share:.0%} of {self._total / 1e6:,.0f} Mpx done, {left} left")
