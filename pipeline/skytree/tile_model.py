"""A tile's sky and PSF. With its rows they give its model image, so each tile stores them."""

from __future__ import annotations

import zipfile
from dataclasses import dataclass, replace
from pathlib import Path
from typing import TYPE_CHECKING, Any

import numpy as np

from skytree.catalog.columns import Rows
from skytree.core.errors import SkytreeError
from skytree.core.pixels import Window

if TYPE_CHECKING:  # the science is slow to load, and a run's own process may need only the name
    from skytree.science import Calibration
    from skytree.science.image.background import Background
    from skytree.science.psf.profile import Psf

TILE_MODEL, FORMAT = "model.npz", 1


@dataclass(frozen=True)
class TileModel:
    """Of a stored `background`, only the sky is known."""

    background: Background
    psf: Psf

    @classmethod
    def of(cls, calibration: Calibration) -> TileModel:
        return cls(calibration.detector.background, calibration.psf)

    def sky(self, window: Window) -> np.ndarray:
        return self.background.sky_over(window)

    def light(self, rows: Rows, window: Window) -> np.ndarray:
        from skytree.science import render

        return render(rows, self.psf, window)

    def residual(self, pixels: np.ndarray, rows: Rows, window: Window) -> np.ndarray:
        return (pixels - self.sky(window) - self.light(rows, window)).astype(pixels.dtype)

    def save(self, folder: Path) -> None:
        sky = self.background
        arrays: dict[str, Any] = {"format": FORMAT, "level": sky.level, "noise": sky.noise}
        arrays |= {"mesh": sky.sky.values, "cell": sky.sky.cell}
        if sky.offsets:
            arrays |= {f"offsets_{name}": values for name, values in sky.offsets._asdict().items()}
        arrays |= {f"psf_{name}": values for name, values in self.psf.as_arrays().items()}
        np.savez(folder / TILE_MODEL, **arrays)

    @classmethod
    def load(cls, folder: Path) -> TileModel:
        from skytree.science.image.background import Background
        from skytree.science.image.mesh import Mesh
        from skytree.science.image.offsets import Offsets
        from skytree.science.psf.profile import Psf

        path = folder / TILE_MODEL
        try:
            with path.open("rb") as file, np.load(file) as stored:
                if (version := int(stored["format"])) != FORMAT:
                    raise SkytreeError(
                        f"{path}: is in format {version}, which needs a later skytree"
                    )
                mesh = Mesh(stored["mesh"], int(stored["cell"]))
                level, noise = float(stored["level"]), float(stored["noise"])
                offsets = None
                if "offsets_rows" in stored:
                    offsets = Offsets(*(stored[f"offsets_{name}"] for name in Offsets._fields))
                psf = {k.removeprefix("psf_"): stored[k] for k in stored if k.startswith("psf_")}
        except FileNotFoundError:
            raise SkytreeError(
                f"{path}: is missing, as in a run by skytree 0.1.0, so the tile has no PSF or "
                "model image; run it again"
            ) from None
        except (OSError, ValueError, KeyError, EOFError, zipfile.BadZipFile):
            raise SkytreeError(f"{path}: is damaged; run the survey again") from None
        sky = Background(level, mesh, noise, None, 1.0, False, None, np.zeros((1, 1)), ())
        return cls(replace(sky, offsets=offsets), Psf.from_arrays(psf))
