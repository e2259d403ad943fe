"""Which values of a mask mean a bad pixel, and which a saturated one."""

from __future__ import annotations

import math
import re
from dataclasses import dataclass, replace
from functools import reduce
from operator import or_

import numpy as np

from skytree.config.text import nearest
from skytree.io.archives.table import archives_of
from skytree.io.fits.header import Header

ALL_BITS = 2**64 - 1
Bits = tuple[int | str, ...]


@dataclass(frozen=True)
class MaskRule:
    """Two sets of bits. Saturation wins, so that a star keeps its core.

    codes: the mask holds small codes rather than bits, and bit n here stands for code n.
    assumed: neither the config nor an archive's convention gave the bits.
    saturated_if_bad: only a pixel that has a bit of each set is saturated.
    """

    bad: int
    saturated: int = 0
    codes: bool = False
    assumed: bool = False
    saturated_if_bad: bool = False

    def apply(self, mask: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """The bad and the saturated pixels of an unsigned mask."""
        if self.codes:
            mask = np.uint64(1) << np.minimum(mask, 63).astype(np.uint64)
        width = int(np.iinfo(mask.dtype).max)
        bad, saturated = mask & (self.bad & width) != 0, mask & (self.saturated & width) != 0
        if self.saturated_if_bad:
            saturated &= bad
        return bad & ~saturated, saturated

    def __str__(self) -> str:
        saturated = f"; saturated: {self._listed(self.saturated)}" if self.saturated else ""
        if self.saturated and self.saturated_if_bad:
            saturated += ", if also bad"
        return f"bad: {self._listed(self.bad & ~self.saturated)}{saturated}"

    def _listed(self, bits: int) -> str:
        if bits >> 62 == 3:
            return "any other value but 0" if self.saturated else "any value but 0"
        values = [n if self.codes else 1 << n for n in range(64) if bits >> n & 1]
        return ", ".join(map(str, values)) or "nothing"


def mask_rule(
    mask: Header, image: Header, file_name: str, bad: Bits | None, saturated: Bits | None
) -> tuple[MaskRule, str]:
    """The config's bits, else the archive's, and whose they are. Raises ValueError."""
    rule, origin, names = _convention(mask, image, file_name)
    if bad is None and saturated is None:
        return rule, origin
    bad_bits = rule.bad if bad is None else _chosen(bad, names, rule.codes)
    if saturated is None:  # the user may well count saturation as bad
        kept = rule.saturated & ~bad_bits
        return replace(rule, bad=bad_bits, saturated=kept, assumed=False), "config"
    return MaskRule(bad_bits, _chosen(saturated, names, rule.codes), rule.codes), "config"


def _convention(
    mask: Header, image: Header, file_name: str
) -> tuple[MaskRule, str, dict[str, int]]:
    """The rule, whose it is, and the bits' names."""
    stated, band = _bit_names(mask), image.text("FILTER")[:1].upper()
    for archive in archives_of(mask.over(image), file_name):
        if not (known := archive.mask):
            continue
        names = {**known.bits, **stated}
        bad, saturated = (
            sum({1 << names[name] for name in chosen.format(band=band).split() if name in names})
            for chosen in (known.bad or "", known.saturated)
        )
        if known.bad is None:
            bad = ALL_BITS - known.codes
        if bad or saturated:  # else the header names its bits in this form, but in other words
            rule = MaskRule(bad, saturated, known.codes, saturated_if_bad=known.saturated_if_bad)
            return rule, known.title, names
    return MaskRule(ALL_BITS, assumed=True), "no known convention; choose with `mask_bits`", stated


def _bit_names(header: Header) -> dict[str, int]:
    """The names that a mask's own header gives its bits."""
    names: dict[str, float | None] = {}
    for card in header:
        if match := re.fullmatch(r"(?:MP|MSK_FLAG)_(.+)", card):  # Rubin, Euclid
            names[match[1]] = header.optional_number(card)
        elif match := re.fullmatch(r"MBIT_(\d+)", card):  # the Legacy Surveys
            names[header.text(card).upper()] = int(match[1])
        elif match := re.fullmatch(r"MSKN(AM)?(\d+)", card):  # Rubin, Pan-STARRS
            value = header.positive(f"MSK{'VAL' if match[1] else 'M'}{match[2]}")
            names[header.text(card).upper()] = value and math.log2(value)
    return {name: int(bit) for name, bit in names.items() if bit is not None and bit in range(64)}


def _chosen(chosen: Bits, names: dict[str, int], codes: bool) -> int:
    def bits(choice: int | str) -> int:
        if isinstance(choice, int):
            return (1 << min(choice, 63)) & ~1 if codes else choice
        if choice in ("ALL", "NONE"):
            return ALL_BITS - codes if choice == "ALL" else 0
        if choice not in names:
            close = nearest(choice, [name.lower() for name in names])
            cure = f"did you mean {close.upper()}?" if close else "give `mask_bits` as numbers"
            raise ValueError(f"the mask names no bit {choice}; {cure}")
        return 1 << names[choice]

    return reduce(or_, map(bits, chosen), 0)
