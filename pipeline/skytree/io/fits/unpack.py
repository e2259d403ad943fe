"""Compressed pixels are unpacked once into a scratch folder, and read from there by windows."""

from __future__ import annotations

import hashlib
import uuid
import warnings
from collections.abc import Callable, Iterator
from contextlib import ExitStack, contextmanager, suppress
from pathlib import Path
from typing import IO

import locket
import numpy as np

from skytree.config.text import os_cause
from skytree.core.errors import SkytreeError
from skytree.io.fits.plane import Plane
from skytree.io.fits.structure import Stored, reading

COPY_BYTES = 1 << 22
STRIP_PIXELS = 1 << 24


@contextmanager
def plain_bytes(plane: Plane, scratch: Path) -> Iterator[tuple[IO[bytes], int]]:
    """An open file with the plane's HDU uncompressed, and the offset of its data."""
    _check_unchanged(plane.file)
    if plane.tile_compressed:
        file, start = _once(_copy_path(plane, scratch), lambda: _untiled(plane, scratch)), 0
    else:
        file, start = _plain_file(plane.file, scratch), plane.data_start
    with file:
        yield file, start


def discard(plane: Plane, scratch: Path, *, whole_file: bool) -> None:
    """Remove the plane's unpacked copy, and that of its whole file if no other tile needs it."""
    for owner in (plane, plane.file) if whole_file else (plane,):
        copy = _copy_path(owner, scratch)
        for path in (copy, copy.with_suffix(".lock")):
            with suppress(OSError):
                path.unlink()


def _check_unchanged(file: Stored) -> None:
    with reading(file.path):
        status = file.path.stat()
    if (status.st_size, status.st_mtime_ns) != (file.size, file.modified_ns):
        raise SkytreeError(f"{file.path}: changed while the run was reading it")


def _copy_path(owner: Stored | Plane, scratch: Path) -> Path:
    identity = (owner.file, owner.hdu) if isinstance(owner, Plane) else owner
    return scratch / f"{hashlib.sha256(ascii(identity).encode()).hexdigest()[:24]}.unpacked"


def _plain_file(file: Stored, scratch: Path) -> IO[bytes]:
    if file.packing is None:
        return file.path.open("rb", buffering=0)
    return _once(_copy_path(file, scratch), lambda: _unpacked(file))


def _once(copy: Path, content: Callable[[], Iterator[bytes]]) -> IO[bytes]:
    """Open the copy, first making it if no other worker has."""
    with suppress(FileNotFoundError):
        return copy.open("rb", buffering=0)
    partial = copy.with_suffix(f".{uuid.uuid4().hex}.partial")
    try:
        copy.parent.mkdir(parents=True, exist_ok=True)
        with ExitStack() as held:
            with suppress(OSError):  # where a file system has no locks, the work is only repeated
                held.enter_context(locket.lock_file(str(copy.with_suffix(".lock"))))
            if not copy.exists():
                with partial.open("wb") as target:
                    target.writelines(content())
                partial.replace(copy)
            return copy.open("rb", buffering=0)
    except OSError as error:
        raise SkytreeError(f"{copy.parent}: cannot unpack here: {os_cause(error)}") from None
    finally:
        with suppress(OSError):
            partial.unlink()


def _unpacked(file: Stored) -> Iterator[bytes]:
    with reading(file.path, file.packing) as stream:
        # Reading a little past the last HDU reaches the stream's checksum.
        while stream.tell() < file.end + COPY_BYTES and (piece := stream.read(COPY_BYTES)):
            yield piece


def _untiled(plane: Plane, scratch: Path) -> Iterator[bytes]:
    """A tile-compressed HDU's data as a plain HDU would store them."""
    height, width = plane.shape
    rows = max(STRIP_PIXELS // width, 1)
    for index in range(plane.planes):
        for y in range(0, height, rows):
            strip = _strip(plane, scratch, index, slice(y, min(y + rows, height)))
            yield strip.astype(plane.stored_type, copy=False).tobytes()


def _strip(plane: Plane, scratch: Path, index: int, rows: slice) -> np.ndarray:
    from astropy.io import fits

    # Opened anew for each strip, so that the mapped pages of the earlier ones are let go.
    with _plain_file(plane.file, scratch) as file, warnings.catch_warnings(action="ignore"):
        try:
            with fits.open(file, do_not_scale_image_data=True, memmap=True) as hdus:
                section = hdus[plane.hdu].section
                return np.array(section[_selection(section.shape, plane.shape, index, rows)])
        except Exception as error:  # astropy's codecs share no base class
            cause = " ".join(str(error).split())[:120]
            raise SkytreeError(f"{plane}: the compressed tiles are damaged ({cause})") from None


def _selection(
    stored: tuple[int, ...], shape: tuple[int, int], index: int, rows: slice
) -> tuple[int | slice, ...]:
    """The index of some rows of one plane, in an array that may have axes of length one."""
    long = [axis for axis, length in enumerate(stored) if length > 1]
    y_axis = long[-2] if min(shape) > 1 else len(stored) - 2
    outer = np.unravel_index(index, stored[:y_axis]) if y_axis else ()
    return (*map(int, outer), rows, *[slice(None)] * (len(stored) - y_axis - 1))
