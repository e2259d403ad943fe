"""Arrays that cost a pass over an image, kept in the run's folder so that a run can resume."""

from __future__ import annotations

import hashlib
import zipfile
from collections.abc import Callable, Collection
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np

from skytree.io.write.owned import replacing
from skytree.survey.job import code_version

CACHE = ".skytree-cache"


@dataclass(frozen=True)
class Cache:
    """One kind of result. An entry is named by a hash of the code and of all that it depends on."""

    directory: Path
    kind: str

    def entry(self, *inputs: object) -> Path:
        digest = hashlib.sha256(repr((code_version(), inputs)).encode()).hexdigest()
        return self.directory / CACHE / self.kind / f"{digest[:32]}.npz"

    def keep_only(self, entries: Collection[Path]) -> None:
        for path in set((self.directory / CACHE / self.kind).glob("*")) - set(entries):
            path.unlink()


def load(entry: Path) -> dict[str, np.ndarray]:
    with entry.open("rb") as file, np.load(file) as stored:
        return dict(stored)


def load_or_make(entry: Path, make: Callable[[], dict[str, Any]]) -> dict[str, np.ndarray]:
    """An entry that is missing, or that fails its checksum, is made afresh."""
    try:
        return load(entry)
    except (OSError, ValueError, EOFError, zipfile.BadZipFile):
        arrays = make()
    entry.parent.mkdir(parents=True, exist_ok=True)
    with replacing(entry) as draft, draft.open("wb") as file:
        np.savez(file, **arrays)
    return arrays
