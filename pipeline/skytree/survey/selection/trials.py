"""A plan's sources, added to one tile and looked for again."""

from __future__ import annotations

from collections.abc import Sequence

import numpy as np

from skytree import science
from skytree.core.pixels import Window
from skytree.science.injection import Ground, only_primary, trials
from skytree.survey.selection.plan import Plan, flux_of
from skytree.survey.tile.revisit import Columns, Image

REGION = 1024


def try_sources(
    image: Image, regions: Sequence[Window], own: Columns, plan: Plan, rng: np.random.Generator
) -> Columns:
    """Each source's `kind`, `x`, `y`, `p_star`, and `ratio` of its flux found to its flux added.

    The regions share the sources by their usable areas. own: the sources that they hold already.
    """
    calibration, steps = image.calibration, len(plan.magnitudes)
    before = only_primary(science.classify(own, calibration))
    areas = np.array([np.isfinite(image.source.read(core).data).sum() for core in regions])
    ends = np.cumsum(areas)[:-1] * steps * plan.count // areas.sum()
    fluxes = flux_of(image.job.tile, np.array(plan.magnitudes))
    shares = [np.split(rng.permutation(steps * plan.count) % steps, ends) for _ in plan.radii]
    batches: list[Columns] = []
    kinds = []
    for index, core in enumerate(regions):
        window = calibration.window_around(core)
        ground = Ground(image.source.read(window), window, core, calibration, own, image.job.device)
        for size, radius in enumerate(plan.radii):
            batches += trials(ground, before, fluxes[shares[size][index]], radius, rng)
            kinds.append(size * steps + shares[size][index])
    found = {name: np.concatenate([batch[name] for batch in batches]) for name in batches[0]}
    found["kind"] = np.concatenate(kinds)
    found["ratio"] = found.pop("flux_total") / fluxes[found["kind"] % steps]
    return found
