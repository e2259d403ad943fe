"""What the plots and images need of a finished run."""

from __future__ import annotations

from typing import TYPE_CHECKING, Any, Protocol

if TYPE_CHECKING:
    import numpy as np
    from astropy.table import Row, Table


class Results(Protocol):
    """Its tables, which may be read on first use, and its record. `skytree.Run` is one."""

    record: dict[str, Any]

    @property
    def catalog(self) -> Table: ...

    @property
    def tiles(self) -> Table: ...

    @property
    def failed(self) -> dict[str, str]: ...

    def cutout(self, source: Row, size: int, kind: str) -> np.ndarray: ...
