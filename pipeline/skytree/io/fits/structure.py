"""The structure of a FITS file: its HDUs and where their data lie, without reading those.

astropy stops at a sloppy card and searches a damaged file to its end. This walk needs only the
cards that give sizes, and stops at stated limits.
"""

from __future__ import annotations

import bz2
import gzip
import lzma
import math
import stat
import zlib
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path
from typing import IO, Any

from skytree.config.text import os_cause
from skytree.core.errors import SkytreeError
from skytree.io.fits.header import CARD_LENGTH, Header, UnreadableCard

BLOCK = 2880
MAX_HDUS = 2000
MAX_CARDS = 500_000  # in all of a file's headers
MAX_AXES = 9
MAX_UNPACKED_BYTES = 16 << 30
BITPIX_TYPES = {8: "u1", 16: ">i2", 32: ">i4", 64: ">i8", -32: ">f4", -64: ">f8"}
PACKINGS: dict[str, tuple[bytes, Callable[..., Any]]] = {
    "gzip": (b"\x1f\x8b", gzip.open),
    "bzip2": (b"BZh", bz2.open),
    "xz": (b"\xfd7zXZ", lzma.open),
}
OTHER_FORMATS = {
    b"PK\x03\x04": "a zip archive: unpack it",
    b"\x1f\x9d": "packed by `compress`: unpack it with gunzip",
    b"\x89PNG": "a PNG picture",
    b"\xff\xd8\xff": "a JPEG picture",
    b"II*\0": "a TIFF picture",
    b"MM\0*": "a TIFF picture",
    b"#ASDF": "an ASDF file",
    b"version https://git-lfs": "a Git LFS pointer: run `git lfs pull`",
}


@dataclass(frozen=True, eq=False)
class Hdu:
    """One HDU. `lengths` are an image's NAXIS1, NAXIS2...; a table has none."""

    index: int
    header: Header
    start: int
    data_start: int
    data_end: int
    lengths: tuple[int, ...]
    bitpix: int
    tile_compressed: bool

    @cached_property
    def name(self) -> str:
        name = self.header.text("EXTNAME").upper()
        if name in ("", "COMPRESSED_IMAGE"):
            return self.header.text("EXTTYPE").upper()
        return name

    @cached_property
    def version(self) -> int:
        return int(self.header.optional_number("EXTVER") or 1)

    @property
    def is_image(self) -> bool:
        return len(self.lengths) >= 2 and min(self.lengths) > 0

    @property
    def axes(self) -> tuple[int, ...]:
        """The numbers of the axes longer than one pixel, or of the first two."""
        long = tuple(axis for axis, length in enumerate(self.lengths, 1) if length > 1)
        return long if len(long) >= 2 else (1, 2)

    @property
    def shape(self) -> tuple[int, int]:
        x, y = self.axes[:2]
        return self.lengths[y - 1], self.lengths[x - 1]

    @property
    def planes(self) -> int:
        return math.prod(self.lengths) // math.prod(self.shape)


@dataclass(frozen=True)
class Stored:
    """A file as it was when described. `end` is where its last HDU ends, once unpacked."""

    path: Path
    size: int
    modified_ns: int
    packing: str | None
    end: int


@dataclass(frozen=True)
class FitsFile:
    stored: Stored
    hdus: tuple[Hdu, ...]

    @property
    def path(self) -> Path:
        return self.stored.path

    @cached_property
    def images(self) -> list[Hdu]:
        return [hdu for hdu in self.hdus if hdu.is_image]

    def full_header(self, hdu: Hdu) -> Header:
        """An HDU's header over the primary one, unless that describes an image of its own."""
        primary = self.hdus[0]
        inherits = hdu.index > 0 and (not primary.is_image or hdu.header.is_true("INHERIT"))
        return hdu.header.over(primary.header) if inherits else hdu.header


@contextmanager
def reading(path: Path, packing: str | None = None) -> Iterator[IO[bytes]]:
    """The file's unpacked bytes. What goes wrong in reading them becomes a `SkytreeError`."""
    try:
        with PACKINGS[packing][1](path, "rb") if packing else path.open("rb") as stream:
            yield stream
    except EOFError:
        raise SkytreeError(f"{path}: truncated: the {packing} stream ends early") from None
    except (OSError, zlib.error, lzma.LZMAError) as error:
        if isinstance(error, OSError) and error.errno:
            raise SkytreeError(f"{path}: {os_cause(error)}") from None
        raise SkytreeError(f"{path}: the {packing} stream is damaged ({error})") from None
    except UnreadableCard as error:
        raise SkytreeError(f"{path}: {error}") from None


def scan(path: Path) -> FitsFile:
    """Read every header of a file, whatever its suffix, and check that its data are all there."""
    try:
        status = path.stat()
    except OSError as error:
        raise SkytreeError(f"{path}: {os_cause(error)}") from None
    if not stat.S_ISREG(status.st_mode):
        raise SkytreeError(f"{path}: not a regular file")
    if status.st_size == 0:
        raise SkytreeError(f"{path}: the file is empty")
    with reading(path) as stream:
        magic = stream.read(8)
        stream.seek(max(status.st_size - 4, 0))
        trailer = int.from_bytes(stream.read(4), "little")
    packing = next((name for name, (mark, _) in PACKINGS.items() if magic.startswith(mark)), None)
    hdus: list[Hdu] = []
    with reading(path, packing) as stream:
        for hdu in _walk(stream, path):
            hdus.append(hdu)
            if packing and hdu.data_end > MAX_UNPACKED_BYTES:
                limit = MAX_UNPACKED_BYTES >> 30
                raise SkytreeError(f"{path}: too large: it would unpack to over {limit} GiB")
            # gzip's trailer holds the unpacked size, which saves unpacking to look for more HDUs.
            if packing == "gzip" and _padded(hdu.data_end) % 2**32 == trailer:
                break
            held = stream.seek(hdu.data_end) if packing else status.st_size
            if held < hdu.data_end:
                raise SkytreeError(
                    f"{path}: truncated: it ends at byte {held:,}, "
                    f"but the data of HDU {hdu.index} reach byte {hdu.data_end:,}"
                )
    stored = Stored(path, status.st_size, status.st_mtime_ns, packing, hdus[-1].data_end)
    return FitsFile(stored, tuple(hdus))


def _padded(size: int) -> int:
    return -(-size // BLOCK) * BLOCK


def _walk(stream: IO[bytes], path: Path) -> Iterator[Hdu]:
    start, cards_left = 0, MAX_CARDS
    for index in range(MAX_HDUS + 1):
        stream.seek(start)
        block = stream.read(BLOCK)
        if index == 0 and not block.upper().startswith((b"SIMPLE", b"XTENSION")):
            known = (
                f" but {what}" for mark, what in OTHER_FORMATS.items() if block.startswith(mark)
            )
            raise SkytreeError(f"{path}: not a FITS file{next(known, ' (it has no SIMPLE card)')}")
        if index > 0 and not block.upper().startswith(b"XTENSION"):
            return  # the standard allows other records after the last HDU
        if index == MAX_HDUS:
            raise SkytreeError(f"{path}: more than the limit of {MAX_HDUS:,} HDUs")
        cards = _cards(block, stream, cards_left, f"{path}: the header of HDU {index}")
        cards_left -= len(cards)
        data_start = start + _padded((len(cards) + 1) * CARD_LENGTH)
        hdu = _hdu(index, Header.from_cards(cards), start, data_start)
        yield hdu
        start = _padded(hdu.data_end)


def _cards(block: bytes, stream: IO[bytes], most: int, where: str) -> list[str]:
    cards: list[str] = []
    while block:
        text = block.decode("latin-1")
        for start in range(0, len(text), CARD_LENGTH):
            card = text[start : start + CARD_LENGTH]
            if card[:8].rstrip(" \0") == "END":
                return cards
            cards.append(card)
        if len(cards) > most:
            raise SkytreeError(f"{where} has no END within the limit of {MAX_CARDS:,} cards")
        block = stream.read(BLOCK)
    raise SkytreeError(f"{where} is truncated: it has no END card")


def _hdu(index: int, header: Header, start: int, data_start: int) -> Hdu:
    bitpix, lengths = _layout(header, "")
    values = math.prod(lengths) if lengths else 0
    kind = header.text("XTENSION").upper() if index else "IMAGE"
    if index == 0 and header.is_true("GROUPS") and lengths[:1] == (0,):
        kind, values = "GROUPS", math.prod(lengths[1:])
    if kind not in ("IMAGE", "IUEIMAGE"):
        values = max(header.integer("GCOUNT", 1), 0) * (
            max(header.integer("PCOUNT", 0), 0) + values
        )
        lengths = ()
    data_end = data_start + values * abs(bitpix) // 8
    if compressed := kind == "BINTABLE" and header.is_true("ZIMAGE"):
        bitpix, lengths = _layout(header, "Z")
    return Hdu(index, header, start, data_start, data_end, lengths, bitpix, compressed)


def _layout(header: Header, prefix: str) -> tuple[int, tuple[int, ...]]:
    if not 0 <= (axes := header.integer(f"{prefix}NAXIS")) <= MAX_AXES:
        raise UnreadableCard(f"the header's {prefix}NAXIS is {axes}, not 0 to {MAX_AXES}")
    if (bitpix := header.integer(f"{prefix}BITPIX")) not in BITPIX_TYPES and axes:
        raise UnreadableCard(f"the header's {prefix}BITPIX is {bitpix}, which FITS does not allow")
    lengths = tuple(header.integer(f"{prefix}NAXIS{axis}") for axis in range(1, axes + 1))
    if lengths and not 0 <= min(lengths) <= max(lengths) < 2**63:
        raise UnreadableCard("the header gives an axis an impossible length")
    return bitpix, lengths
