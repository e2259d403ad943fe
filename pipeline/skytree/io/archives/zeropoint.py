"""The magnitude of one image unit: every card that gives it is read, and the first is taken."""

from __future__ import annotations

import math
import re
from collections.abc import Iterator, Sequence
from dataclasses import replace
from statistics import fmean

from skytree.io.archives.convention import AB, VEGA, Archive, Form, Found, Per, ZeroPoint
from skytree.io.archives.table import SCAMP_ZEROPOINT, USUAL
from skytree.io.archives.times import exposure
from skytree.io.archives.units import Counts, counted, flux_unit
from skytree.io.fits.header import Header

AB_MINUS_ST_AT_ONE_ANGSTROM = 18.6921
SQUARE_ARCSEC = {"sr": math.degrees(3600) ** 2, "arcsec2": 1.0}
HIGHEST = 60.0  # pipelines write 99 or 9999 for a failed calibration
AGREE = 0.1  # magnitudes
AIRMASS_CARDS = (("ESO TEL AIRM START", "ESO TEL AIRM END"), ("AMSTART", "AMEND"), ("AIRMASS",))
SYSTEM_CARDS = ("PHOTSYS", "MAGSYS")
SETTLE = "set `zeropoint` to settle it"


def zeropoint(
    header: Header, archives: Sequence[Archive], pixel_scale: float | None, solution: Header
) -> Found:
    """`pixel_scale` is in arcseconds, and `solution` holds SCAMP's cards, if there are any."""
    readings = list(_readings(header, archives, pixel_scale, solution))
    usable = [(cards, found) for cards, found in readings if found.value is not None]
    # No card can stand in for a flux unit whose area is unknown.
    if not usable or (readings[0][1].value is None and flux_unit(header)):
        if readings:
            why = readings[0][1].origin
            return Found(None, why, (f"{why}; {SETTLE}",))
        return Found(None, header.why_none(z.card for each in archives for z in each.zeropoints))
    (cards, found), *others = usable
    assert found.value is not None
    notes = list(found.notes)
    for other_cards, other in others:
        if other.system == found.system and abs((other.value or 0) - found.value) > AGREE:
            notes.append(
                f"{cards} gives a zero point of {found.value:.3f}, which is used, but "
                f"{other_cards} gives {other.value:.3f}; {SETTLE}"
            )
    if found.system == VEGA:
        notes.append("the zero point and the magnitudes are Vega; set `zeropoint` for AB")
    return replace(found, notes=tuple(notes))


def nominal_area(header: Header, pixel_scale: float | None) -> Found:
    """The square arcseconds of a pixel, by which a surface brightness becomes a flux."""
    measured = pixel_scale and pixel_scale**2
    for card, unit in (("PIXAR_A2", "arcsec2"), ("PIXAR_SR", "sr")):
        if stated := header.positive(card):
            area = stated * SQUARE_ARCSEC[unit]
            if not measured or abs(2.5 * math.log10(area / measured)) <= AGREE:
                return Found(area, card)
            note = (
                f"{header.quote(card)} disagrees with the WCS, whose pixels of {measured:.4g} "
                f"square arcseconds are used for the zero point; {SETTLE}"
            )
            return Found(measured, "the WCS", (note,))
    return Found(measured, "the WCS")


def _readings(
    header: Header, archives: Sequence[Archive], pixel_scale: float | None, solution: Header
) -> Iterator[tuple[str, Found]]:
    """Each card as a message quotes it, and what it gives, the most trusted first."""
    custom = next((archive.system for archive in archives if archive.system), None)
    coadd = any(archive.coadd for archive in archives)
    if found := _from_card(solution, SCAMP_ZEROPOINT, coadd):
        system = _stated_system(header, "") or custom or AB
        yield f"SCAMP's {solution.quote('FLXSCALE')}", replace(found, system=system)
    if found := _from_unit(header, pixel_scale):
        system = found.system or _stated_system(header, "BUNIT") or custom or AB
        yield header.quote("BUNIT"), replace(found, system=system)
    read = set()
    for archive in archives:
        for rule in archive.zeropoints:
            if rule.card not in read and (found := _from_card(header, rule, coadd)):
                stated = rule.system or _stated_system(header, rule.card)
                system = stated or found.system or custom or AB
                notes = found.notes or _doubts(header, archive, rule, coadd)
                yield header.quote(rule.card), replace(found, notes=notes, system=system)
            read.add(rule.card)


def _stated_system(header: Header, card: str) -> str | None:
    # Beside PHOTZP, PHOTSYS speaks of that card alone.
    cards = () if "PHOTZP" in header and card != "PHOTZP" else SYSTEM_CARDS
    for text in (*map(header.text, cards), header.text(card), header.comment(card)):
        if match := re.search(r"(?i:vega)|\bAB(mag|MAG)?\b", text):
            return AB if match[0].startswith("AB") else VEGA
    return None


def _doubts(header: Header, archive: Archive, rule: ZeroPoint, coadd: bool) -> tuple[str, ...]:
    if archive.caution:
        return (f"{archive.caution}; {SETTLE}",)
    seconds = exposure(header)
    counts, rate = counted(header)
    in_counts = counts is not Counts.CALIBRATED and not rate and not coadd
    if archive is USUAL and rule.form is Form.MAGNITUDE and in_counts and seconds:
        meaning = "one count" if rule.per is Per.UNIT else "one count a second"
        note = (
            f"no known convention says whether {rule.card} allows for {seconds[1]}; it is taken "
            f"as the magnitude of {meaning}; {SETTLE}"
        )
        return (note,) if seconds[0] != 1 else ()
    return ()


def _from_unit(header: Header, pixel_scale: float | None) -> Found | None:
    if not (unit := flux_unit(header)):
        return None
    system = AB if unit.janskys else None
    if unit.per == "pix":
        return Found(unit.magnitude, "BUNIT", system=system)
    area = SQUARE_ARCSEC.get(unit.per)
    major, minor = header.positive("BMAJ"), header.positive("BMIN")
    if unit.per == "beam" and major and minor:
        area = math.pi / (4 * math.log(2)) * major * minor * 3600**2
    pixel = nominal_area(header, pixel_scale)
    if not area or not pixel.value:
        return Found(
            None, f"{header.text('BUNIT')} needs the area of a {'pixel' if area else unit.per}"
        )
    magnitude = unit.magnitude - 2.5 * math.log10(pixel.value / area)
    return Found(magnitude, "BUNIT and the pixel's area", pixel.notes, system)


def _from_card(header: Header, rule: ZeroPoint, coadd: bool) -> Found | None:
    """None where the card is absent, or holds no calibration."""
    if (value := _magnitude(header, rule)) is None:
        return None
    cards = [rule.card, *filter(None, [rule.scale, "PHOTPLAM" * (rule.form is Form.FLAM)])]
    if header.text("FLUXCAL").upper() == "UNCALIBRATED":
        return Found(None, f"{rule.card} is not valid, as {header.quote('FLUXCAL')}")
    counts, rate = counted(header)
    if rule.per is Per.UNIT:
        return Found(value, _listed(cards))
    if counts is Counts.CALIBRATED:
        return Found(None, f"{rule.card} is for counts, but {header.quote('BUNIT')}")
    seconds = exposure(header)
    spread = 2.5 * math.log10(seconds[0]) if seconds else 0.0
    if value + spread * (rule.per is Per.UNIT_RATE) > rule.deepest:
        length = header.quote(seconds[1]) if seconds else "the exposure"
        note = (
            f"{header.quote(rule.card)} is too high to need {length} added, so it is taken as "
            f"the AB magnitude of one image unit; {SETTLE}"
        )
        return Found(value, rule.card, (note,), AB)  # no longer the archive's, nor is its system
    notes: tuple[str, ...] = ()
    if rule.per is Per.UNIT_RATE or not rate:
        if coadd and seconds and seconds[0] != 1:
            return Found(
                None, f"{rule.card} is per second, and {seconds[1]} does not scale a coadd's pixels"
            )
        if seconds:
            value, cards = value + spread, [*cards, seconds[1]]
        elif "BUNIT" in header:
            return Found(None, f"{rule.card} is per second, and the exposure time is unknown")
        else:
            notes = (f"with no BUNIT or EXPTIME, the pixels are taken for a rate; {SETTLE}",)
    if rule.extinction and (slope := header.optional_number(card := rule.extinction[0])):
        if airmass := _airmass(header):
            value += rule.extinction[1] * slope * (airmass - 1)
            cards += [card, "the airmass"]
        else:
            notes = (f"{rule.card} is for the zenith, and {card} lacks an airmass; {SETTLE}",)
    return Found(value, _listed(cards), notes)


def _magnitude(header: Header, rule: ZeroPoint) -> float | None:
    if rule.form is Form.MAGNITUDE:
        value = header.optional_number(rule.card)
        scale = header.positive(rule.scale) if rule.scale else 1.0
        if value is None or scale is None:
            return None
        value -= 2.5 * math.log10(scale)
        return value if rule.lowest <= value <= HIGHEST else None
    if not (flux := header.positive(rule.card)):
        return None
    if rule.form is Form.FLUX:
        return 2.5 * math.log10(flux)
    if not (pivot := header.positive("PHOTPLAM")):
        return None
    return -2.5 * math.log10(flux) - 21.1 - 5 * math.log10(pivot) + AB_MINUS_ST_AT_ONE_ANGSTROM


def _airmass(header: Header) -> float | None:
    for cards in AIRMASS_CARDS:
        if known := [value for card in cards if 0.99 < (value := header.positive(card) or 0) < 40]:
            return fmean(known)
    return None


def _listed(cards: Sequence[str]) -> str:
    return " and ".join(filter(None, (", ".join(cards[:-1]), cards[-1])))
