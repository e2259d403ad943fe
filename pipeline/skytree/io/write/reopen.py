"""Opening the FITS files of a run folder again, which may since have been lost or damaged."""

from __future__ import annotations

import warnings
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any

from astropy.io import fits

from skytree.core.errors import SkytreeError
from skytree.io.fits.structure import scan


@contextmanager
def reopened(path: Path, hdu: str | int, memmap: bool = False) -> Iterator[Any]:
    """One HDU. Whatever goes wrong in reading it becomes a `SkytreeError`."""
    cure = f"{'delete it, and ' * path.exists()}run the survey again to write it anew"
    try:
        scan(path)  # astropy only warns of a file that is cut short
        with warnings.catch_warnings(action="ignore"), fits.open(path, memmap=memmap) as hdus:
            yield hdus[hdu]
    except SkytreeError as error:
        raise SkytreeError(f"{error}; {cure}") from None
    except MemoryError:
        raise
    except Exception as error:  # astropy raises anything from KeyError to TypeError on bad cards
        cause = str(error).strip('"\n').partition("\n")[0][:120]
        raise SkytreeError(f"{path}: is damaged ({cause}); {cure}") from error
