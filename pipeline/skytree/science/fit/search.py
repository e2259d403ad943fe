"""Significance images of what the models leave."""

from __future__ import annotations

from typing import Any

import numpy as np

import maxtree_gpu
from skytree.science.detect.significance import Pyramid, Scale
from skytree.science.fit.jit import kernel
from skytree.science.fit.samples import Canvas, weight_under_light
from skytree.science.image.transfer import HOST


def residual_pyramid(canvas: Canvas, *, filled: bool = False) -> Pyramid:
    """The residual as it stands. With `filled`, the guesses inside bright sources count as data."""
    weight = np.empty_like(canvas.weight)
    _weigh(canvas, filled, weight)
    return Pyramid(canvas.residual, weight, HOST)


def significance(pyramid: Pyramid, scale: Scale, device: Any) -> Any:
    """As `Pyramid.significance`, but filtered on a device, where it stays."""
    white = pyramid.whitened(scale, pyramid.background(scale).total)
    return maxtree_gpu.convolve(white, scale.taps, device=device)


@kernel(fastmath=True)
def _weigh(canvas: Canvas, filled: bool, trusted: np.ndarray) -> None:
    inverse_gain, leftover = np.float32(canvas.inverse_gain), np.float32(canvas.leftover)
    for y in range(trusted.shape[0]):
        image, residual, weights = canvas.image[y], canvas.residual[y], canvas.weight[y]
        for x in range(trusted.shape[1]):
            weight = np.float32(1) if filled & (weights[x] == 0) & (image[x] > 0) else weights[x]
            light = max(image[x] - residual[x], np.float32(0))
            trusted[y, x] = weight_under_light(weight, light, inverse_gain, leftover)
