"""Whose light each source sits in."""

from __future__ import annotations

from dataclasses import dataclass

import numpy as np

from skytree.science.fit.jit import kernel
from skytree.science.fit.model import (
    LEAST_DRAWN,
    MIXTURE_SHAPE,
    Optics,
    X,
    Y,
    brightness,
    mix,
    reach,
)

HOST_LEVEL = 0.1  # a model fainter than this, in units of the noise, hosts nothing


@dataclass(frozen=True)
class Hosts:
    """For each model: among those that outrank it, the one that shines most at its centre."""

    index: np.ndarray  # -1 for none
    light: np.ndarray  # of all that outrank it, at its centre
    peak: np.ndarray  # its own light there
    reach: np.ndarray  # how far it shines above `HOST_LEVEL`


@kernel
def _shine(
    models: np.ndarray, rank: np.ndarray, optics: Optics, index: np.ndarray, lights: np.ndarray
) -> None:
    """The models are sorted by y. `lights` takes three rows of `Hosts`, and the host's light."""
    room = np.empty(MIXTURE_SHAPE)
    for i in range(len(models)):
        model = models[i]
        mixture = room[: mix(model, optics, room)]
        lights[1, i] = brightness(model, mixture, model[X], model[Y])
        radius = lights[2, i] = reach(model, mixture, HOST_LEVEL, LEAST_DRAWN)
        for step in (-1, 1):
            j = i + step
            while 0 <= j < len(models) and abs(models[j, Y] - model[Y]) < radius:
                if abs(models[j, X] - model[X]) < radius and rank[j] < rank[i]:
                    light = brightness(model, mixture, models[j, X], models[j, Y])
                    lights[0, j] += light
                    if light > lights[3, j]:
                        index[j], lights[3, j] = i, light
                j += step


def find_hosts(models: np.ndarray, rank: np.ndarray, optics: Optics) -> Hosts:
    order = np.argsort(models[:, Y], stable=True)
    index, lights = np.full(len(models), -1), np.zeros((4, len(models)))
    _shine(models[order], rank[order], optics, index, lights)
    place = np.argsort(order)
    return Hosts(np.where(index < 0, -1, order[index])[place], *lights[:3, place])
