"""Which bits of a mask of no known convention are the footprints of sources."""

from __future__ import annotations

from collections.abc import Iterator, Sequence

import numpy as np

from skytree.core.pixels import Window

SIDE, WINDOWS_A_SIDE = 384, 3
BRIGHT = 10.0  # in standard deviations of the sky
PEAK_SIDE = 9
FEWEST_FOOTPRINTS = 5
MAD_TO_SIGMA = 1.4826


def sample_windows(shape: tuple[int, int]) -> Iterator[Window]:
    """Windows spread over a tile, which do not overlap."""
    spans = []
    for length in shape:
        count = min(WINDOWS_A_SIDE, -(-length // SIDE))
        edges = [length * n // count for n in range(count + 1)]
        middles = [(edges[n] + edges[n + 1]) // 2 for n in range(count)]
        spans.append(
            [
                (max(middle - SIDE // 2, edges[n]), min(middle + SIDE // 2, edges[n + 1]))
                for n, middle in enumerate(middles)
            ]
        )
    return (Window(*rows, *columns) for rows in spans[0] for columns in spans[1])


def detection_bits(pairs: Sequence[tuple[np.ndarray, np.ndarray]]) -> int:
    """The bits that cover most bright peaks in these pairs of an image and its mask."""
    if not any(mask.any() for _, mask in pairs):
        return 0
    peaks = [(mask, _bright_peaks(image)) for image, mask in pairs]
    present = 0
    for mask, places in peaks:
        present |= int(np.bitwise_or.reduce(mask[places]))
    if not _covers_most(peaks, present):
        return 0
    singly = sum(1 << n for n in range(64) if _covers_most(peaks, present & 1 << n))
    # A segmentation map covers them with all its bits together.
    return present if _covers_most(peaks, present & ~singly) else singly


def _bright_peaks(image: np.ndarray) -> np.ndarray:
    """Local maxima of the least of each 2×2 block, which no hot pixel or bad column reaches."""
    from scipy import ndimage

    if not (finite := image[np.isfinite(image) & (image != 0)]).size:
        return np.zeros(image.shape, bool)
    sky = np.median(finite)
    sigma = MAD_TO_SIGMA * np.median(abs(finite - sky))
    least = ndimage.minimum_filter(np.where(np.isfinite(image), image, sky), 2)
    return (least > sky + BRIGHT * sigma) & (least == ndimage.maximum_filter(least, PEAK_SIDE))


def _covers_most(peaks: list[tuple[np.ndarray, np.ndarray]], bits: int) -> bool:
    """Each connected footprint counts once, since one bad patch may hold many peaks."""
    from scipy import ndimage

    if not bits:
        return False
    covered = clear = 0
    for mask, places in peaks:
        marked = mask & mask.dtype.type(bits) != 0
        covered += np.unique(ndimage.label(marked)[0][places & marked]).size
        clear += ndimage.label(places & ~marked)[1]
    return covered >= FEWEST_FOOTPRINTS and covered > clear
