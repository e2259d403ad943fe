"""What an HDU or a file holds, by the names that observatories give them."""

from __future__ import annotations

import re
from collections.abc import Container, Sequence
from pathlib import Path

from skytree.io.archives.table import ARCHIVES
from skytree.io.fits.structure import Hdu

SCIENCE, MASK, OTHER = "science", "mask", "other"
WEIGHT_TYPES = ("inverse_variance", "variance", "rms", "weight")  # the most telling first
ROLE_WORDS = {
    SCIENCE: "SCI SCIENCE IMAGE IMG FLUX",
    "inverse_variance": "IVAR INVVAR IVM WGT",
    "variance": "VAR VARIANCE STAT",
    "rms": "ERR ERROR ERRORS RMS SIGMA SIG STD STDDEV UNC UNCERT UNCERTAINTY NOISE",
    "weight": "WHT WEIGHT WEIGHTS WEIGHTMAP CONF",
    MASK: "DQ DQMASK MASK MSK MASKBITS FLAG FLAGS FLG BPM BADPIX QUALITY QUAL",
    OTHER: "CON CTX CONTEXT SAMP TIME AREA WCSDVARR D2IMARR PSF BKG BACKGROUND SKY MODEL SEG "
    "SEGMAP THUMBNAIL PREVIEW COVERAGE NEXP EXPMAP POISSON RNOISE FLAT ME",
}
ROLES = {word: role for role, words in ROLE_WORDS.items() for word in words.split()}
CCDDATA_TYPES = {"VarianceUncertainty": "variance", "InverseVariance": "inverse_variance"}

FITS_SUFFIX = re.compile(r"(\.(fits?|fts))?(\.fz)?(\.(gz|bz2|xz))?$", re.IGNORECASE)
SIBLING_SUFFIXES = (".fits", ".fits.fz", ".fits.gz", ".fits.bz2")
SCIENCE_WORD = re.compile(r"(?<=[-_.])(sci|image|img)(?=[-_.]|$)")
WEIGHT_WORDS = ("invvar", "ivar", "var", "variance", "rms", "err", "unc", "wht", "weight")
WEIGHT_FILES = [pair for archive in ARCHIVES for pair in archive.weight_files.items()]
MASK_FILES = [pair for archive in ARCHIVES for pair in archive.mask_files.items()]
# A file called "mask" may as well mark the sources, or the good pixels, so it is not taken unasked.
MASK_WORDS = ("dq", "flag", "flags")
DOUBTFUL_MASK_WORDS = ("mask", "msk")


def role(hdu: Hdu) -> str | None:
    """SCIENCE, a weight type, MASK or OTHER; None where the name does not say."""
    roles = {ROLES[word] for word in _words(hdu.name) if word in ROLES}
    found = next((role for role in (OTHER, MASK, *WEIGHT_TYPES, SCIENCE) if role in roles), None)
    if found == "rms":
        return CCDDATA_TYPES.get(hdu.header.text("UTYPE"), found)
    return found


def group(hdu: Hdu) -> tuple[int, tuple[str, ...]]:
    """What pairs `SCI,2` with `ERR,2`, and `CCD1.SCI` with `CCD1.ERR`."""
    return hdu.version, tuple(word for word in _words(hdu.name) if word not in ROLES)


def stem(path: Path | str) -> str:
    """A file's name without its FITS and compression suffixes."""
    return FITS_SUFFIX.sub("", Path(path).name, count=1)


def weight_type_by_name(path: Path) -> str | None:
    """What a weight file holds, if an archive's pattern or the last word that tells says so."""
    for archive in ARCHIVES:
        for pattern, kind in archive.weight_types.items():
            if re.search(pattern, stem(path), re.IGNORECASE):
                return kind
    words = _words(stem(path).upper())[::-1]
    return next((ROLES[word] for word in words if ROLES.get(word) in WEIGHT_TYPES), None)


def weight_siblings(image: Path, names: Container[str]) -> list[Path]:
    """Weight files beside an image, the best first; `names` are the files of its folder."""
    own = stem(image)
    return _existing(image, [*_stems(own, WEIGHT_WORDS, WEIGHT_FILES), f"{own}.noise"], names)


def mask_siblings(image: Path, names: Container[str]) -> list[Path]:
    return _existing(image, _stems(stem(image), MASK_WORDS, MASK_FILES), names)


def doubtful_mask_siblings(image: Path, names: Container[str]) -> list[Path]:
    return _existing(image, _stems(stem(image), DOUBTFUL_MASK_WORDS, ()), names)


def _words(name: str) -> list[str]:
    return re.findall(r"[A-Z]+(?:2IMARR)?|\d+", name)


def _stems(image: str, words: Sequence[str], archives: Sequence[tuple[str, str]]) -> list[str]:
    stems = [re.sub(pattern, replacement, image) for pattern, replacement in archives]
    for word in words:
        stems += [SCIENCE_WORD.sub(word, image), *(f"{image}{mark}{word}" for mark in "._-")]
    return stems


def _existing(image: Path, stems: list[str], names: Container[str]) -> list[Path]:
    own = stem(image)
    suffixes = dict.fromkeys((image.name[len(own) :], *SIBLING_SUFFIXES))
    found = (name + suffix for name in stems if name != own for suffix in suffixes)
    return [image.with_name(name) for name in found if name in names]
