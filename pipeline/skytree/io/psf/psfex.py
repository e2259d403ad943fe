"""PSFEx's models: pictures that are the coefficients of a polynomial in the star's place."""

from __future__ import annotations

import itertools
import math

import numpy as np

from skytree.core.errors import SkytreeError
from skytree.core.psf import PsfPictures
from skytree.io.fits.header import Header, UnreadableCard
from skytree.io.fits.structure import FitsFile, Hdu, reading
from skytree.io.psf.pictures import check_size, pictures_from

TABLE = "PSF_DATA"
MOST_NODES, MOST_VARIABLES, MOST_DEGREE = 7, 4, 12


def read_psfex(
    file: FitsFile, hdu: Hdu, shape: tuple[int, int], oversampling: float | None
) -> PsfPictures:
    """At a grid of places that spans a tile of this shape."""
    header, name = hdu.header, str(file.path)
    sides = [header.integer(f"PSFAXIS{axis}", 1) for axis in (3, 2, 1)]
    check_size(sides, name)
    size = 4 * math.prod(sides)
    if not header.text("TFORM1").endswith("E") or size > hdu.data_end - hdu.data_start:
        raise SkytreeError(f"{name}: its table does not hold the PSFEx model that its header gives")
    with reading(file.path, file.stored.packing) as stream:
        stream.seek(hdu.data_start)
        basis = np.frombuffer(stream.read(size), ">f4").reshape(sides)

    powers = _powers(header)
    if len(powers) != len(basis):
        raise SkytreeError(f"{name}: has {len(basis)} pictures for {len(powers)} terms")
    count = min(2 * int(powers.max(initial=0)) + 1, MOST_NODES)
    check_size((count**2, *sides[1:]), name)
    y, x = (np.linspace(0, side, count) for side in shape)
    places = dict(zip("XY", np.meshgrid(x, y), strict=True))
    terms = np.ones((count, count, len(basis)))
    for number, exponents in enumerate(powers.T, 1):
        terms *= _variable(header, number, places)[..., None] ** exponents
    if not (step := header.positive("PSF_SAMP") or oversampling):
        raise UnreadableCard("the header has no PSF_SAMP above zero; set `psf.oversampling`")
    return pictures_from(np.tensordot(terms, basis, 1), oversampling or 1 / step, name, x, y)


def _powers(header: Header) -> np.ndarray:
    """(terms, variables). The first variable runs fastest, and each group has its own degree."""
    count = header.integer("POLNAXIS", 0)
    if not 0 <= count <= MOST_VARIABLES:
        raise UnreadableCard(f"the header's POLNAXIS is {count}, not 0 to {MOST_VARIABLES}")
    groups = np.array([header.integer(f"POLGRP{k + 1}") for k in range(count)])
    degrees = np.array([header.integer(f"POLDEG{group}") for group in groups], int)
    if not all(0 <= degree <= MOST_DEGREE for degree in degrees):
        raise UnreadableCard(f"the header's POLDEG is not 0 to {MOST_DEGREE}")
    every = itertools.product(*(range(degree + 1) for degree in degrees[::-1]))
    powers = np.array(list(every), int)[:, ::-1]
    return powers[(powers @ (groups == groups[:, None]) <= degrees).all(axis=1)]


def _variable(header: Header, number: int, places: dict[str, np.ndarray]) -> np.ndarray:
    """Scaled as the model has it. SExtractor counts pixels from 1."""
    name = header.text(f"POLNAME{number}").upper()
    if name[:1] not in places or "_IMAGE" not in name:
        raise UnreadableCard(f"the model depends on {name}, but only a star's x and y are known")
    zero, scale = header.number(f"POLZERO{number}"), header.number(f"POLSCAL{number}")
    return (places[name[0]] + 1 - zero) / (scale or 1)
