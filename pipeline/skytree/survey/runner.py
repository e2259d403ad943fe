"""`skytree.run`. It imports little, so that local workers start loading before anything else."""

from __future__ import annotations

import os
from dataclasses import replace
from pathlib import Path
from typing import TYPE_CHECKING

from skytree.config import Config, load_config
from skytree.survey.launcher import Launcher
from skytree.survey.progress import Progress

if TYPE_CHECKING:
    from distributed import Client

    from maxtree_gpu.backend import Device
    from skytree.config.load import Overrides, Source
    from skytree.survey.finished import Run


def run(
    config: Source,
    overrides: Overrides = (),
    *,
    out: str | Path | None = None,
    client: Client | None = None,
    device: Device | None = None,
    quiet: bool = False,
) -> Run:
    """Run a survey, or what is left of it, and return the finished run.

    config: a YAML file, a mapping of the same shape, or images.
    overrides: such as `{"compute.workers": 4}` or `["compute.workers=4"]`.
    out: the run's folder, in place of `output.directory`.
    client: a Dask client whose workers see the same files, in place of local workers.
    device: in place of `compute.device`; also a `maxtree_gpu` back end, used in this process.
    quiet: print no progress and no summary.

    Tiles that fail are listed in the result's `failed`. Raises `SkytreeError` for a bad config,
    and when no tile succeeds.
    """
    survey = load_config(config, overrides)
    if out is not None:
        output = replace(survey.output, directory=Path(out).expanduser().absolute())
        survey = replace(survey, output=output)
    if isinstance(device, str):
        survey = load_config(survey, {"compute.device": device})
    if device is None or isinstance(device, str):
        device = survey.compute.device
    progress = Progress(quiet)
    with _launcher_for(survey, client, device, quiet) as launcher:
        from skytree.survey.conduct import conduct

        finished = conduct(survey, client, launcher, device, progress)
    progress.say(finished.summary())
    return finished


def _launcher_for(config: Config, client: Client | None, device: Device, quiet: bool) -> Launcher:
    """One that is loading already, unless the run will clearly need no local workers."""
    launcher, compute = Launcher(quiet), config.compute
    images = [settings.image for entry in config.tiles for settings in entry]
    one_file = len(images) == 1 and os.path.isfile(images[0] or "")  # noqa: PTH113  (never raises)
    local = not (client or compute.scheduler) and compute.workers != 1 and isinstance(device, str)
    if local and not one_file:
        launcher.load()
    return launcher
