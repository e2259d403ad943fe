"""From one image file and its settings to tiles: choose the HDUs, and read their headers."""

from __future__ import annotations

import math
import re
from collections.abc import Callable
from dataclasses import dataclass
from functools import cache
from pathlib import Path
from typing import Any

from skytree.config import ImageSettings
from skytree.config.text import read_text
from skytree.config.values import NONE
from skytree.core.errors import SkytreeError
from skytree.io.archives import detector, roles, times
from skytree.io.archives.convention import AB, Archive, Found
from skytree.io.archives.layout import Layout, listed
from skytree.io.archives.masks import mask_rule
from skytree.io.archives.pixel_area import PixelArea, is_needed, pixel_area
from skytree.io.archives.table import USUAL, archives_of
from skytree.io.archives.zeropoint import zeropoint
from skytree.io.fits.header import ABSENT, CARD_LENGTH, Header
from skytree.io.fits.plane import Plane
from skytree.io.fits.structure import FitsFile, Hdu, scan
from skytree.io.tile import CONFIG, Tile
from skytree.io.wcs.cards import SIP, WCS_KEYWORD, NoWcs
from skytree.io.wcs.celestial import SkyWcs, read_wcs
from skytree.io.wcs.spectral import read_spectral_axis

MAX_HEAD_BYTES = 16 << 20
FILTER_CARDS = ("FILTER", "FILTERS", "FILTNAM", "FILTNAME")
NO_CARDS = Header((), {})


@dataclass(frozen=True)
class Request:
    """One image file and how to read it, with every placeholder filled in.

    beside: the weight, mask and header files that lie beside it under conventional names.
    """

    path: Path
    settings: ImageSettings
    beside: dict[str, Path]
    band: str | None = None
    psf_image: Path | None = None
    cube: bool = False
    psf_stars: Path | None = None


class ImageFile:
    """An image file and its companions, each scanned once however many CCDs they hold."""

    def __init__(self, request: Request, scan: Callable[[Path], FitsFile] = scan) -> None:
        self.request, self.settings = request, request.settings
        self.layout_of: Callable[[Path], Layout] = cache(lambda path: Layout(scan(path)))
        self.layout = layout = self.layout_of(request.path)
        self.file, self.science = layout.file, layout.science
        if not self.science:
            raise SkytreeError(f"{request.path}: holds no 2-D image, only {layout.contents()}")
        wanted = self.settings.hdu
        self.hdus = self.science if wanted is None else layout.select(wanted, "hdu")

    def tile(self, hdu: Hdu) -> Tile:
        """The tile of one HDU, as yet without its name."""
        origins: dict[str, str] = {}
        notes = self._notes_on_choice(hdu)
        given = self._given_header(hdu, notes)
        # SCAMP's zero point holds only with its own flux scale, so neither joins the image's cards.
        solution = given if "FLXSCALE" in given else NO_CARDS
        given = given.without(("FLXSCALE", "MAGZEROP")) if solution is given else given
        own = _overridden(hdu.header, given)
        header = own.over(self.file.full_header(hdu))
        archives = archives_of(header, self.file.path.name)
        header = given.over(_corrections(archives)).over(header)
        image = Plane.of(self.file, hdu, self._plane_index(hdu), own)
        parts = self._weight(hdu, origins, notes) | self._mask(hdu, header, origins, notes)
        parts |= self._coordinates(hdu, own, header, archives, origins, notes)
        parts["pixel_area"] = self._pixel_area(hdu, header, archives, parts["wcs"], origins, notes)
        scale = parts["wcs"].pixel_scale if parts["wcs"] else None
        for key, found in {
            "zeropoint": zeropoint(header, archives, scale, solution),
            "gain": detector.gain(header, archives),
            "saturation": detector.saturation(header, archives, image.ceiling),
            "mjd": times.start(header, archives),
        }.items():
            if (value := getattr(self.settings, key)) is not None:
                found = Found(None if value == math.inf else value, CONFIG, system=AB)
            if card := getattr(self.settings, f"{key}_keyword", None):
                found = detector.named_card(header, card, key, found, value is not None)
            parts[key], origins[key] = found.value, found.origin
            notes += found.notes
            if key == "zeropoint" and found.value is not None:
                parts["mag_system"] = found.system
        corrected = "BUNIT" in _corrections(archives) and "BUNIT" not in given
        origins["unit"] = "the archive" if corrected else "BUNIT" if "BUNIT" in header else ABSENT
        return Tile(
            name="",
            image=image,
            zero_is_blank=self.settings.zero_is_blank,
            sky=self._sky(hdu, origins),
            sky_scale=self.settings.sky_scale,
            noise=self.settings.noise,
            unit=header.text("BUNIT") or None,
            exposure=seconds[0] if (seconds := times.exposure(header)) else None,
            time_scale=header.text("TIMESYS").upper() or "UTC",
            filter=next(filter(None, map(header.text, FILTER_CARDS)), ""),
            psf_image=self.request.psf_image,
            psf_stars=self.request.psf_stars,
            origins=origins,
            archives=tuple(archive.name for archive in archives if archive is not USUAL),
            notes=tuple(notes),
            band=self.request.band,
            last_in_file=hdu is self.hdus[-1],
            **parts,
        )

    def _notes_on_choice(self, hdu: Hdu) -> list[str]:
        notes = []
        if self.settings.hdu is None and hdu is self.hdus[0]:
            if others := self.layout.passed_over:
                notes.append(f"not read: {listed(others)}; choose another image with `hdu`")
            if roles.role(hdu) not in (roles.SCIENCE, None):
                notes.append(
                    f"its only image is named {hdu.name}, which is no science image's name"
                )
        if "BAYERPAT" in hdu.header:
            notes.append("a colour camera's raw mosaic: debayer it, or its pattern counts as noise")
        return notes

    def _given_header(self, hdu: Hdu, notes: list[str]) -> Header:
        """This HDU's cards in the user's header file."""
        path = self.settings.header or self.request.beside.get("header")
        if not isinstance(path, Path):
            return NO_CARDS
        if "\n" not in (text := read_text(path, MAX_HEAD_BYTES)).strip():  # as in a FITS file
            text = "\n".join(re.findall(f".{{1,{CARD_LENGTH}}}", text))
        sections = re.split(r"^[ \t]*END[ \t]*$", text, flags=re.MULTILINE)
        sections = [section for section in sections if section.strip()]
        if len(sections) not in (1, len(self.science)) or (
            len(sections) > 1 and hdu not in self.science
        ):
            raise SkytreeError(
                f"{path}: has {len(sections)} headers for the {len(self.science)} images of "
                f"{self.file.path.name}; set `header: none` to ignore it"
            )
        section = sections[self.science.index(hdu) if len(sections) > 1 else 0]
        given = Header.from_cards(map(str.lstrip, section.split("\n")))
        notes.append(
            f"the cards of {path.name} override its own"
            if given.fields
            else f"{path.name} is not used, as it holds no card of the form `KEY = value`"
        )
        return given

    def _plane_index(self, hdu: Hdu) -> int:
        where, plane, planes = self.file.path, self.settings.plane, hdu.planes
        size = " x ".join(str(length) for length in hdu.lengths)
        if self.request.cube:
            if len(hdu.axes) != 3:
                raise SkytreeError(f"{where}: `cube` needs three axes longer than 1, not {size}")
            return 0
        if plane is None and planes > 1:
            raise SkytreeError(
                f"{where}: a {'colour ' if planes == 3 else ''}cube of {size}; choose one image "
                f"with `--set input.plane=0` (0 to {planes - 1}), or find sources in three "
                "dimensions with `cube: true`"
            )
        if (plane or 0) >= planes:
            raise SkytreeError(f"{where}: `plane` is {plane}, but its last is {planes - 1}")
        return plane or 0

    def _coordinates(
        self,
        hdu: Hdu,
        own: Header,
        full: Header,
        archives: list[Archive],
        origins: dict[str, str],
        notes: list[str],
    ) -> dict[str, Any]:
        # Several CCDs cannot share the primary header's WCS.
        header = full if "CTYPE1" not in own and len(self.science) == 1 else own
        parts: dict[str, Any] = {"wcs": None}
        resampled = any(archive.resampled for archive in archives)
        try:
            parts["wcs"], more = read_wcs(self.file, header, hdu.axes, hdu.shape, resampled)
            origins["wcs"] = "the header"
            notes += more
        except NoWcs as reason:
            origins["wcs"] = str(reason)
            if str(reason) != ABSENT:
                notes.append(f"the WCS is not usable, so `ra` and `dec` are null: {reason}")
        if self.request.cube:
            axis = hdu.axes[2]
            if re.match("RA--|DEC-|.LON|.LAT", header.text(f"CTYPE{axis}").upper()):
                raise SkytreeError(
                    f"{self.file.path}: transpose it so that the sky's axes come first"
                )
            uses_cd = parts["wcs"] is not None and "CD1_" in parts["wcs"].cards
            try:
                parts["spectral"] = read_spectral_axis(header, axis, hdu.planes, uses_cd)
            except ValueError as error:
                raise SkytreeError(f"{self.file.path}: {error}") from None
        return parts

    def _pixel_area(
        self,
        hdu: Hdu,
        header: Header,
        archives: list[Archive],
        wcs: SkyWcs | None,
        origins: dict[str, str],
        notes: list[str],
    ) -> PixelArea | None:
        wanted = self.settings.pixel_area
        if wanted is None:
            has_dq = self.layout.companion(hdu, (roles.MASK,)) is not None
            needed = is_needed(header, archives, self.file.path.name, has_dq)
            wanted = needed and not self.request.cube
        if not wanted:
            return None
        if not (found := wcs and pixel_area(header, archives, wcs, hdu.shape)):
            notes.append("fluxes are not corrected for the pixels' areas, which the WCS lacks")
            return None
        area, origins["pixel_area"] = found
        if self.settings.pixel_area is None:
            notes.append(
                "the frame is not resampled, so its pixels are multiplied by their relative areas; "
                "if that was done already, set `pixel_area: false`"
            )
        if wcs and "A_ORDER" not in wcs.cards and "PV1_1" not in wcs.cards:
            notes.append("the WCS has no distortion, so fluxes allow only for the mean pixel area")
        return area

    def _weight(self, image: Hdu, origins: dict[str, str], notes: list[str]) -> dict[str, Any]:
        if not (found := self._companion(image, "weight", roles.WEIGHT_TYPES, origins)):
            if self.settings.weight_type and self.settings.weight != NONE:
                raise SkytreeError(
                    f"{self.file.path}: `weight_type` is set, but no `weight` is found"
                )
            return {}
        file, hdu, plane = found
        by_hdu = roles.role(hdu) if roles.role(hdu) in roles.WEIGHT_TYPES else None
        by_name = roles.weight_type_by_name(file.path) if file is not self.file else None
        if self.settings.weight_type:
            kind, origins["weight_type"] = self.settings.weight_type, CONFIG
        elif by_hdu or by_name:
            kind, origins["weight_type"] = (
                by_hdu or by_name or "",
                f"the {'HDU' if by_hdu else 'file'}'s name",
            )
        else:
            kind, origins["weight_type"] = "weight", "assumed"
            notes.append(f"{file.path.name} is taken for weights; if it is not, set `weight_type`")
        return {"weight": plane, "weight_type": kind}

    def _mask(
        self, image: Hdu, header: Header, origins: dict[str, str], notes: list[str]
    ) -> dict[str, Any]:
        if not (found := self._companion(image, "mask", (roles.MASK,), origins)):
            if self.settings.mask is None and (doubtful := self.request.beside.get("doubtful")):
                notes.append(f"{doubtful.name} is not used; set `mask` if it marks bad pixels")
            return {}
        file, hdu, plane = found
        chosen = self.settings.mask_bits, self.settings.saturated_bits
        try:
            rule, origins["mask_rule"] = mask_rule(
                file.full_header(hdu), header, file.path.name, *chosen
            )
        except ValueError as error:
            raise SkytreeError(f"{plane}: {error}") from None
        foreign = file is not self.file and file.path != self.request.beside.get("mask")
        if foreign and chosen == (None, None) and not rule.assumed:
            alone, _ = mask_rule(file.full_header(hdu), NO_CARDS, file.path.name, *chosen)
            if alone.assumed:
                notes.append(
                    f"the mask is read by {origins['mask_rule']}, as the image's header implies; "
                    "if it is a mask of your own, set `mask_bits: all`"
                )
        return {"mask": plane, "mask_rule": rule}

    def _sky(self, image: Hdu, origins: dict[str, str]) -> Plane | float | None:
        if not isinstance(self.settings.sky, Path):
            return self.settings.sky
        found = self._companion(image, "sky", (), origins)
        return found[2] if found else None

    def _companion(
        self, image: Hdu, key: str, wanted: tuple[str, ...], origins: dict[str, str]
    ) -> tuple[FitsFile, Hdu, Plane] | None:
        """The weight map or mask: the config's, else the image's own file's, else one beside it."""
        path, selector = getattr(self.settings, key), getattr(self.settings, f"{key}_hdu")
        origins[key] = CONFIG
        if path == NONE:
            return None
        if key == "weight" and self.settings.weight_type:
            wanted = (self.settings.weight_type, *wanted)
        file, hdu = self.file, None
        if path is None and selector is None:
            hdu = self.layout.companion(image, wanted)
            path = None if hdu else self.request.beside.get(key)
            if not (hdu or path):
                origins[key] = "none in the file or beside it"
                return None
            origins[key] = f"the HDU named {hdu.name}" if hdu else "the file's name"
        if hdu is None:
            other = self.layout_of(path or file.path)
            file, hdu = other.file, self._counterpart(image, other, key, wanted)
        if hdu.shape != image.shape or hdu.planes not in (1, image.planes):
            sizes = [" x ".join(map(str, unit.lengths)) for unit in (hdu, image)]
            raise SkytreeError(
                f"{file.path}[{hdu.index}]: this {key} is {sizes[0]} pixels, but "
                f"{self.file.path.name} is {sizes[1]}; set `{key}` or `{key}_hdu` to one of the "
                f"same shape{'' if key == 'sky' else f', or `{key}: none`'}"
            )
        return file, hdu, Plane.of(file, hdu, self._plane_index(image) % hdu.planes)

    def _counterpart(self, image: Hdu, other: Layout, key: str, wanted: tuple[str, ...]) -> Hdu:
        """The HDU of a weight or mask file that goes with this image."""
        if (selector := getattr(self.settings, f"{key}_hdu")) is not None:
            choices = other.select(selector, f"{key}_hdu")
        else:
            any_image = [] if other is self.layout else other.file.images
            choices = next(filter(None, (other.by_role[role] for role in wanted)), any_image)
        if paired := self.layout.counterpart(image, choices):
            return paired
        if len(choices) == 1 and (len(self.hdus) == 1 or selector is not None):
            return choices[0]
        raise SkytreeError(
            f"{other.path}: cannot tell which HDU is the {key} of {self.file.path.name}"
            f"[{image.index}]; it has {other.contents()}; set `{key}_hdu`"
        )


def _overridden(own: Header, given: Header) -> Header:
    if "CRVAL1" in given and "CD1_1" in given:  # a new solution must not mix with the old one
        stale = {key for key in own if WCS_KEYWORD.fullmatch(key) or SIP.fullmatch(key)}
        own = own.without({key for key in stale if not key.startswith("CTYPE")})
    return given.over(own)


def _corrections(archives: list[Archive]) -> Header:
    cards = (card for archive in archives for card in archive.cards.items())
    return Header.from_cards(f"{keyword:8}= '{value}'" for keyword, value in cards)
