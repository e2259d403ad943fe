"""Carrying a SExtractor config over, and saying what became of each of its settings."""

from __future__ import annotations

import fnmatch
import os
import re
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

from skytree.config.document import MAX_CONFIG_BYTES
from skytree.config.text import quoted, read_text, system_name
from skytree.core.errors import SkytreeError

WEIGHT_TYPES = {"MAP_WEIGHT": "weight", "MAP_VAR": "variance", "MAP_RMS": "rms"}
CHECK_IMAGES = {
    "SEGMENTATION": "segmentation",
    "BACKGROUND": "sky",
    "BACKGROUND_RMS": "noise",
    "FILTERED": "significance",
    "-OBJECTS": "residual",
    "-MODELS": "residual",
    "-PSFS": "residual",
}
# Each number's key, and the value by which SExtractor's default file leaves it unset.
NUMBERS = {
    "MAG_ZEROPOINT": ("input.zeropoint", 0.0),
    "GAIN": ("input.gain", 0.0),
    "SATUR_LEVEL": ("input.saturation", 50000.0),
}
# The settings that name the card for one of those keys, and the card that each names by default.
KEYWORDS = {"input.gain": ("GAIN_KEY", "GAIN"), "input.saturation": ("SATUR_KEY", "SATURATE")}
DEFAULT_HEADER_SUFFIX = ".head"
DEFAULT_FLAG_IMAGE = "flag.fits"
NO_LONGER_NEEDED = {
    "DETECT_* ANALYSIS_THRESH THRESH_TYPE": "the threshold follows from "
    "`detection.false_per_megapixel`, and there is no minimum area",
    "FILTER FILTER_*": "the filter is matched to the measured PSF",
    "DEBLEND_* CLEAN CLEAN_*": "the tree deblends at every level, and tells knots from sources",
    "BACK_* BACKPHOTO_*": "the sky's mesh is chosen for each tile",
    "SEEING_FWHM STARNNW_NAME PSF_* PATTERN_TYPE SOM_NAME": "the PSF and the classes are fitted "
    "to each tile; see `psf` for a tile with too few stars",
    "PIXEL_SCALE": "the WCS gives it",
    "MASK_TYPE INTERP_*": "neighbours are taken out and masked pixels made up for",
    "PHOT_*": "the Kron and Petrosian fluxes, `r50` and `r90` are always measured",
    "PARAMETERS_NAME": "every column is written",
    "CATALOG_* CHECKIMAGE_* *XML* XSL_URL": "all goes to `output.directory`, under fixed names",
    "WEIGHT_* RESCALE_WEIGHTS": "weights may have any scale, and are found by convention",
    "FLAG_*": "see `input.mask` and `input.mask_bits`",
    "GAIN GAIN_KEY SATUR_* MAG_ZEROPOINT HEADER_SUFFIX": "read from the header by the usual names",
    "MEMORY_* NTHREADS VERBOSE_TYPE": "memory and workers are sized from the machine",
}
UNMATCHED = {
    "ASSOC*": "no cross-match is made; `photometry.positions` measures at your own positions",
    "DETECT_TYPE MAG_GAMMA": "pixels are taken to be linear",
}


@dataclass
class CarriedOver:
    """Values by dotted key, and for each reason the settings that were left behind."""

    values: dict[str, Any] = field(default_factory=dict)
    remarks: list[str] = field(default_factory=list)
    left: dict[str, list[str]] = field(default_factory=dict)


@dataclass(frozen=True)
class _Setting:
    name: str
    words: list[str]
    where: str

    def numbers(self) -> list[float]:
        try:
            return [float(word) for word in self.words]
        except ValueError:
            given = quoted(",".join(self.words))
            raise SkytreeError(f"{self.where}: {self.name} must be a number, not {given}") from None

    def number(self) -> float:
        if len(numbers := self.numbers()) > 1:
            raise SkytreeError(
                f"{self.where}: {self.name} must be one number, with a point for decimals, "
                f"not {quoted(','.join(self.words))}"
            )
        return numbers[0]


def carry_over(path: Path, in_headers: frozenset[str] = frozenset()) -> CarriedOver:
    """Read a SExtractor config. `in_headers` are the keys that the images' headers settle."""
    settings, result = _settings(path), CarriedOver()

    def take(name: str, key: str, value: Any, remark: str = "") -> None:
        result.values[key] = value
        result.remarks.append(f"{name} became `{key}`{remark}.")
        settings.pop(name, None)

    def last_word(name: str, default: str = "") -> str:  # in dual mode, the measurement image's
        return settings[name].words[-1] if name in settings else default

    for name, (key, unset) in NUMBERS.items():
        naming, usual = KEYWORDS.get(key, ("", ""))
        remark, wanted = ", which overrides the header", key not in in_headers
        if (card := last_word(naming, usual).upper()) != usual:
            take(naming, f"{key}_keyword", card)
            remark, wanted = f", for headers that lack {card}", True
        if name in settings and wanted and (value := settings[name].number()) != unset:
            take(name, key, value, remark)
    if "PHOT_APERTURES" in settings:
        radii = dict.fromkeys(diameter / 2 for diameter in settings["PHOT_APERTURES"].numbers())
        take("PHOT_APERTURES", "photometry.apertures", list(radii), ", as radii")
    if kind := WEIGHT_TYPES.get(last_word("WEIGHT_TYPE").upper()):
        take("WEIGHT_TYPE", "input.weight_type", kind)
        if "WEIGHT_IMAGE" in settings:
            take("WEIGHT_IMAGE", "input.weight", _located(last_word("WEIGHT_IMAGE"), path))
    flags = last_word("FLAG_IMAGE")
    if flags and (flags != DEFAULT_FLAG_IMAGE or _located(flags, path).exists()):
        take("FLAG_IMAGE", "input.mask", _located(flags, path), ", whose pixels are left out")
    if last_word("CATALOG_TYPE").upper() == "FITS_LDAC":
        take("CATALOG_TYPE", "output.ldac", True)
    asked = (
        [word.upper() for word in settings["CHECKIMAGE_TYPE"].words]
        if last_word("CHECKIMAGE_TYPE")
        else []
    )
    if images := list(dict.fromkeys(CHECK_IMAGES[word] for word in asked if word in CHECK_IMAGES)):
        lost = ", ".join(word for word in asked if word not in CHECK_IMAGES)
        take("CHECKIMAGE_TYPE", "output.check_images", images, lost and f", without {lost}")
    if last_word("HEADER_SUFFIX", DEFAULT_HEADER_SUFFIX) != DEFAULT_HEADER_SUFFIX:
        reason = f"only {DEFAULT_HEADER_SUFFIX} files are found; name others with `header`"
        result.left[reason] = [settings.pop("HEADER_SUFFIX").name]
    for name in settings:
        result.left.setdefault(_reason(name), []).append(name)
    return result


def _settings(path: Path) -> dict[str, _Setting]:
    settings = {}
    for number, line in enumerate(read_text(path, MAX_CONFIG_BYTES).split("\n"), 1):
        # SExtractor's own separators.
        words = re.findall(r'"[^"]*"|[^\s=,;"]+', line.partition("#")[0])
        if len(words) > 1:
            name, values = words[0].upper(), [word.strip('"') for word in words[1:]]
            settings[name] = _Setting(name, values, f"{path}, line {number}")
    if not any(_matches(name, " ".join(NO_LONGER_NEEDED)) for name in settings):
        raise SkytreeError(f"{path}: not a SExtractor config: it has none of its settings")
    return settings


def _located(name: str, config: Path) -> Path:
    """SExtractor's paths start at the working folder, which is usually its config's."""
    path = Path(system_name(os.path.expandvars(name)))
    return (path if os.path.lexists(path) else config.parent / path).absolute()


def _matches(name: str, patterns: str) -> bool:
    return any(fnmatch.fnmatchcase(name, pattern) for pattern in patterns.split())


def _reason(name: str) -> str:
    reasons = (UNMATCHED | NO_LONGER_NEEDED).items()
    return next(
        (why for names, why in reasons if _matches(name, names)), "skytree has no such setting"
    )
