"""The start and the length of an exposure."""

from __future__ import annotations

import re
from collections.abc import Sequence
from datetime import datetime, timedelta

from skytree.io.archives.convention import Archive, Date, Found
from skytree.io.fits.header import Header

MJD_ZERO = datetime(1858, 11, 17)
MJD_RANGE = (1, 1e5)
SECONDS = {"s": 1.0, "ms": 1e-3, "min": 60.0, "h": 3600.0, "d": 86400.0, "days": 86400.0}
EXPOSURE_CARDS = ("EFFEXPTM", "EXPTIME", "XPOSURE", "EXPOSURE", "EXP_TIME")
IN_TIMEUNIT = ("XPOSURE", "EXPOSURE")
DATES_AGREE = 1.5  # days: a card may give the day alone, or the night's
COMMENT_WORDS = {r"start|begin": 0.0, r"\bmid|\bcent(er|re)\b": 0.5, r"\bend\b": 1.0}


def exposure(header: Header) -> tuple[float, str] | None:
    """The exposure in seconds, and its card."""
    for card in EXPOSURE_CARDS:
        if (value := header.positive(card)) is not None:
            bracket = re.match(r"\[(\w+)\]", header.comment(card))
            unit = bracket[1] if bracket else header.text("TIMEUNIT") * (card in IN_TIMEUNIT)
            return value * SECONDS.get(unit, 1.0), card
    return None


def start(header: Header, archives: Sequence[Archive]) -> Found:
    """The modified Julian date of the exposure's start, in the header's own time scale."""
    for archive in archives:
        moments = [(date, *found) for date in archive.dates if (found := _moment(header, date))]
        if not moments:
            continue
        (date, mjd, origin), *others = moments
        notes = [
            f"{header.quote(date.card)} and {header.quote(other.card)} disagree; "
            f"{date.card} is used, or set `mjd`"
            for other, its_mjd, _ in others
            if not other.elapsed and abs(its_mjd - mjd) > DATES_AGREE  # a coadd's middle may be far
        ]
        if elapsed := _elapsed(header, date):
            when = "end" if elapsed == 1 else "middle"
            if seconds := exposure(header):
                mjd -= elapsed * seconds[0] / SECONDS["d"]
                origin += f", the {when} of {seconds[1]}"
            else:
                origin += f", the {when} of an exposure of unknown length"
        return Found(mjd, origin, tuple(notes[:1]))
    return Found(None, header.why_none(date.card for each in archives for date in each.dates))


def _elapsed(header: Header, date: Date) -> float:
    if date.elapsed is not None:
        return date.elapsed
    comment = header.comment(date.card).lower()
    return next((share for word, share in COMMENT_WORDS.items() if re.search(word, comment)), 0.0)


def _moment(header: Header, date: Date) -> tuple[float, str] | None:
    """The card's time as a modified Julian date, and the cards that it was read from."""
    if date.card not in header:
        return None
    if found := _from_calendar(header, date):
        return found
    if (number := header.optional_number(date.card)) is None or "DATE" in date.card:
        return None
    mjd = (number - date.zero) / date.per_day
    return (mjd, date.card) if MJD_RANGE[0] <= mjd <= MJD_RANGE[1] else None


def _from_calendar(header: Header, date: Date) -> tuple[float, str] | None:
    text, origin = header.text(date.card), date.card
    if old := re.fullmatch(r"(\d\d)/(\d\d)/(\d\d)", text):  # the standard's form until 1999
        text = f"19{old[3]}-{old[2]}-{old[1]}"
    elif date.clock and (short := re.fullmatch(r"(\d\d)(\d\d)(\d\d)", text)):
        text = f"{19 if short[1] >= '70' else 20}{short[1]}-{short[2]}-{short[3]}"
    if not (day := re.fullmatch(r"(\d{4}-\d\d-\d\d)(?:[T ](.*?)Z?)?", text)):
        return None
    clock = day[2]
    if not clock and (card := next((card for card in date.clock if card in header), None)):
        clock, origin = header.text(card), f"{origin} and {card}"
    try:
        midnight = datetime.fromisoformat(day[1])
    except ValueError:
        return None
    if parts := re.fullmatch(r"(\d\d?):(\d\d)(?::(\d\d?(?:\.\d*)?))?", clock or ""):
        seconds = 3600 * int(parts[1]) + 60 * int(parts[2]) + float(parts[3] or 0)
    else:
        seconds, origin = 0, f"{date.card}, which has no time of day"
    return (midnight - MJD_ZERO) / timedelta(days=1) + seconds / SECONDS["d"], origin
