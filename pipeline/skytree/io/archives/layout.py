"""Which of a file's HDUs are science images, and which weights and masks go with each."""

from __future__ import annotations

from collections import defaultdict

from skytree.config.text import quoted
from skytree.core.errors import SkytreeError
from skytree.io.archives import roles
from skytree.io.fits.structure import FitsFile, Hdu

LISTED_HDUS = 6


class Layout:
    """A file's images, sorted by role.

    science: the tiles: those named so, else those not named otherwise, else the first image.
    passed_over: images of no known role that are not among them.
    """

    def __init__(self, file: FitsFile) -> None:
        self.file, self.path = file, file.path
        self.by_role: dict[str | None, list[Hdu]] = defaultdict(list)
        self.by_name: dict[str, list[Hdu]] = defaultdict(list)
        self.by_group: dict[object, list[Hdu]] = defaultdict(list)
        for hdu in self.file.images:
            self.by_role[roles.role(hdu)].append(hdu)
            self.by_name[hdu.name].append(hdu)
            self.by_group[roles.role(hdu), roles.group(hdu)].append(hdu)
        unnamed = self.by_role[None]
        if unnamed and unnamed[0].index == 0 and "CTYPE1" in unnamed[0].header:
            unnamed = [hdu for hdu in unnamed if "CTYPE1" in hdu.header]  # the rest are by-products
        self.science = self.by_role[roles.SCIENCE] or unnamed or self.file.images[:1]
        self.passed_over = [hdu for hdu in self.by_role[None] if hdu not in self.science]

    def select(self, selector: int | str, key: str) -> list[Hdu]:
        """The images that a number, a name, or a name and version pick out."""
        name, _, version = (part.strip() for part in str(selector).upper().partition(","))
        if isinstance(selector, int) or (name == "PRIMARY" and name not in self.by_name):
            index = selector if isinstance(selector, int) else 0
            chosen = [hdu for hdu in self.file.images if hdu.index == index]
        else:
            chosen = [h for h in self.by_name.get(name, []) if version in ("", str(h.version))]
        if not chosen:
            raise SkytreeError(
                f"{self.path}: `{key}` is {quoted(selector)}, but it has only {self.contents()}"
            )
        return chosen

    def label(self, hdu: Hdu) -> str:
        """What tells this HDU's tile from the file's others."""
        if self.science == [hdu]:
            return ""
        namesakes = self.by_name[hdu.name] if hdu.name else []
        if len(namesakes) == 1:
            return hdu.name
        if sum(other.version == hdu.version for other in namesakes) == 1:
            return f"{hdu.name}{hdu.version}"
        return f"hdu{hdu.index}"

    def companion(self, image: Hdu, wanted: tuple[str, ...]) -> Hdu | None:
        """The HDU of the earliest of these roles that belongs to an image of this file."""
        group = roles.group(image)
        twins = self.by_group[roles.role(image), group]
        for role in wanted:
            matches = self.by_role[role] if len(self.science) == 1 else self.by_group[role, group]
            if matches and image not in matches:
                # Where names alone do not pair them, their order does.
                return matches[twins.index(image) if len(twins) == len(matches) else 0]
        return None

    def counterpart(self, image: Hdu, choices: list[Hdu]) -> Hdu | None:
        """Which of another file's HDUs goes with an image of this one: by name, else by order."""
        namesakes = [
            hdu
            for hdu in choices
            if hdu.name and (hdu.name, hdu.version) == (image.name, image.version)
        ]
        if len(namesakes) == 1:
            return namesakes[0]
        if len(choices) == len(self.science) and image in self.science:
            return choices[self.science.index(image)]
        return None

    def contents(self) -> str:
        """What the file holds, for a message."""
        if self.file.images:
            return listed(self.file.images)
        if any(len(hdu.lengths) == 1 and hdu.lengths[0] for hdu in self.file.hdus):
            return "a 1-D array, such as a spectrum"
        return "tables" if any(h.data_end > h.data_start for h in self.file.hdus) else "headers"


def listed(hdus: list[Hdu]) -> str:
    names = [f"{hdu.index} {hdu.name[:16]}".strip() for hdu in hdus[:LISTED_HDUS]]
    return f"HDU {', '.join(names)}{', ...' if len(hdus) > LISTED_HDUS else ''}"
