"""The gain and the saturation level that a header gives, in the image's units."""

from __future__ import annotations

import math
import re
from collections.abc import Sequence
from dataclasses import replace
from statistics import fmean

from skytree.io.archives.convention import Archive, Found, Gain
from skytree.io.archives.times import exposure
from skytree.io.archives.units import Counts, counted
from skytree.io.fits.header import Header

# Capture programs write these, and their GAIN is a camera's setting, not electrons per count.
CAMERA_CARDS = ("SWCREATE", "XPIXSZ", "BAYERPAT")
SATURATION_CARDS = ("SATURATE", "SATLEVEL", "SATURATION", "SATLEV", "SATURATA")


def gain(header: Header, archives: Sequence[Archive]) -> Found:
    """Electrons per image unit."""
    coadd = any(archive.coadd for archive in archives)
    effective = coadd or re.search("effective|equivalent", header.comment("GAIN"), re.IGNORECASE)
    if effective and (value := header.positive("GAIN")):
        return Found(value, "GAIN")
    counts, rate = counted(header)
    rules = [rule for archive in archives for rule in archive.gains]
    if counts is Counts.CALIBRATED:
        converted = (_converted(header, rule) for rule in rules if rule.counts_per_unit)
        none = Found(None, f"a detector's gain does not apply to {header.text('BUNIT')}")
        return next(filter(None, converted), none)
    found = Found(1.0, "BUNIT") if counts is Counts.ELECTRONS else _per_count(header, rules)
    if found.value is None or not rate:
        return found
    seconds = exposure(header)
    if not seconds or seconds[0] == 1:  # mosaics are normalised to one second
        return Found(None, f"the unit is {header.text('BUNIT')}, and the exposure time is unknown")
    return Found(found.value * seconds[0], f"{found.origin} times {seconds[1]}")


def saturation(header: Header, archives: Sequence[Archive], ceiling: float | None) -> Found:
    """The saturation level in image units. `ceiling` is the most that a pixel can store."""
    counts, rate = counted(header)
    rescaled = counts is Counts.CALIBRATED or rate
    if rescaled and not any(archive.coadd and archive.resampled for archive in archives):
        return Found(None, f"a detector's level does not apply to {header.text('BUNIT')}")
    for card in SATURATION_CARDS:
        if (level := header.positive(card)) and level <= (ceiling or math.inf):
            return Found(level, card)
    if ceiling:
        return Found(ceiling, "the highest value that BITPIX holds")
    return Found(None, header.why_none(SATURATION_CARDS))


def named_card(header: Header, card: str, key: str, otherwise: Found, expected: bool) -> Found:
    """The value of a card that the config names. Its absence is noted unless it is `expected`."""
    if value := header.positive(card := card.upper()):
        return Found(value, card)
    note = f"the header has no positive {card}, which `{key}_keyword` names"
    return otherwise if expected else replace(otherwise, notes=(*otherwise.notes, note))


def _per_count(header: Header, rules: Sequence[Gain]) -> Found:
    camera = any(card in header for card in CAMERA_CARDS)
    if camera:
        rules = [rule for rule in rules if rule.cards == ("EGAIN",)]
    if found := next(filter(None, (_read(header, rule) for rule in rules)), None):
        return found
    if camera and "GAIN" in header:
        return Found(None, "GAIN is the camera's setting, and there is no EGAIN")
    return Found(None, header.why_none(card for rule in rules for card in rule.cards))


def _read(header: Header, rule: Gain) -> Found | None:
    cards = " and ".join(rule.cards)
    if rule.table:
        value = rule.table.get(tuple(header.text(card).lower() for card in rule.cards))
        return Found(value, f"the archive's table by {cards}") if value else None
    values = [header.positive(card) or 0.0 for card in rule.cards]
    if not all(values):
        return None
    return Found(fmean(values), f"the mean of {cards}" if len(values) > 1 else cards)


def _converted(header: Header, rule: Gain) -> Found | None:
    found = _read(header, rule)
    factors = [(header.positive(card) or 0.0, n) for card, n in rule.counts_per_unit.items()]
    if not (found and found.value and all(value for value, _ in factors)):
        return None
    counts = math.prod(value**power for value, power in factors)
    return Found(found.value * counts, f"{found.origin}, with {' and '.join(rule.counts_per_unit)}")
