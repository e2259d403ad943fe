"""Writing files whole or not at all, and never over somebody else's."""

from __future__ import annotations

import filecmp
import json
import uuid
from collections.abc import Collection, Iterable, Iterator, Mapping
from contextlib import contextmanager
from pathlib import Path

from skytree.core.errors import SkytreeError
from skytree.io.fits.structure import BLOCK, scan

LEDGER = ".skytree-files.json"
LEDGER_FORMAT = 1
PARTIAL = ".skytree-partial-"
TABLES_MARK = b"SKYTFMT ="  # in a primary header that tables must follow
FITS_START, RECORD_START = b"SIMPLE  =", b'{\n "format"'


class ForeignFileError(SkytreeError):
    """A file that is not skytree's to overwrite stands where an output should go."""


@contextmanager
def replacing(target: Path) -> Iterator[Path]:
    """A hidden path to write, which takes the target's name if the block ends well."""
    with _draft_beside(target) as draft:
        yield draft
        draft.replace(target)


class OwnedFolder:
    """A folder in which a ledger tells skytree's files from all others.

    The ledger has each file's size: that survives a copy of the folder, and shows a file that
    was since cut short or replaced. A new size is entered before the rename, so that a kill
    between the two steps leaves no file disowned.

    private: files that only skytree reads, so that any change to them is damage.
    """

    def __init__(self, path: Path, private: Collection[str] = ()) -> None:
        self.path, self._private = path, private

    def holds(self, names: Iterable[str]) -> bool:
        """Whether all these files are here as skytree wrote them."""
        ledger = self._ledger()
        return all(self._size(name) in ledger.get(name, ()) for name in names)

    def check_free(self, names: Iterable[str]) -> None:
        """Raise unless each name is unused or is skytree's own file."""
        ledger = self._ledger()
        for name in names:
            if self._size(name) is not None and not self._is_ours(name, ledger):
                raise ForeignFileError(
                    f"{self.path / name}: skytree did not write this file, or it has changed "
                    "since, so it will not be overwritten; move it or choose another --out"
                )

    @contextmanager
    def writing(self, name: str) -> Iterator[Path]:
        """A hidden path to write, which takes this name if the block ends well.

        A file that would not change is left alone, and so keeps its date.
        """
        self.check_free([name])
        target = self.path / name
        with _draft_beside(target) as draft:
            yield draft
            if not (target.exists() and filecmp.cmp(draft, target, shallow=False)):
                self.adopt({name: draft})

    def adopt(self, drafts: Mapping[str, Path]) -> None:
        """Give finished files, which must be on the same disk, their names here, in order."""
        self.check_free(drafts)
        ledger = self._ledger()
        for name, draft in drafts.items():
            sizes = draft.stat().st_size, self._size(name)
            ledger[name] = [size for size in sizes if size is not None]
        with replacing(self.path / LEDGER) as path:
            path.write_text(json.dumps({"format": LEDGER_FORMAT, "sizes": ledger}))
        for name, draft in drafts.items():
            draft.replace(self.path / name)

    def remove(self, names: Iterable[str]) -> None:
        """Delete those of these files that are skytree's own."""
        ledger = self._ledger()
        for name in names:
            if self._is_ours(name, ledger):
                (self.path / name).unlink()

    def names(self) -> list[str]:
        """Every name that skytree has written here."""
        return list(self._ledger())

    def sweep(self) -> None:
        """Delete the drafts that a killed process left."""
        for draft in self.path.glob(f"{PARTIAL}*"):
            draft.unlink(missing_ok=True)

    def _is_ours(self, name: str, ledger: Mapping[str, list[int]]) -> bool:
        """Whether skytree wrote this file, and nobody has since made it into something else."""
        if name not in ledger or (size := self._size(name)) is None:
            return False
        # An empty file is what a power cut leaves.
        if size in (*ledger[name], 0) or name in self._private:
            return True
        return size < max(ledger[name], default=0) and _is_cut_short(self.path / name)

    def _size(self, name: str) -> int | None:
        try:
            return (self.path / name).lstat().st_size
        except FileNotFoundError:
            return None

    def _ledger(self) -> dict[str, list[int]]:
        try:
            sizes = json.loads((self.path / LEDGER).read_text())["sizes"]
            return {
                name: [*map(int, size)] for name, size in sizes.items() if Path(name).name == name
            }
        except (FileNotFoundError, ValueError, KeyError, TypeError, AttributeError):
            return {}


def _is_cut_short(path: Path) -> bool:
    """Whether this is the start of a FITS file or of a record, as no editor would leave one."""
    if path.is_symlink() or not path.is_file():
        return False
    with path.open("rb") as file:
        start = file.read(len(FITS_START))
    try:
        if FITS_START.startswith(start):
            scan(path)
            size = path.stat().st_size
            return size % BLOCK != 0 or (size == BLOCK and TABLES_MARK in path.read_bytes())
        if RECORD_START.startswith(start):
            json.loads(path.read_bytes())
    except (SkytreeError, ValueError):
        return True
    return False


@contextmanager
def _draft_beside(target: Path) -> Iterator[Path]:
    draft = target.with_name(PARTIAL + uuid.uuid4().hex)
    try:
        yield draft
    finally:
        draft.unlink(missing_ok=True)
