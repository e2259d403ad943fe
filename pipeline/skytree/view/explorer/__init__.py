"""The explorer: pixels, sources and plots that lead to each other, in one page with no server.

`content` gathers the numbers, `figures` lays out Bokeh's empty plots, and `explorer.js` fills them.
"""

from __future__ import annotations

import json
import os
import re
from dataclasses import dataclass, field
from html import escape
from importlib import resources
from pathlib import Path
from typing import Any

from bokeh.embed import json_item
from bokeh.resources import Resources

from skytree.config.text import os_cause
from skytree.core.errors import SkytreeError
from skytree.io.write.owned import replacing
from skytree.view.explorer.content import gather
from skytree.view.explorer.figures import lay_out
from skytree.view.images import Images
from skytree.view.windows import Range

FRAME_HEIGHT = 960  # pixels, in a notebook


@dataclass(frozen=True)
class Explorer:
    """A page that a notebook shows in a frame of its own."""

    html: str = field(repr=False)

    def save(self, path: str | os.PathLike[str]) -> Path:
        """Write it as one HTML file, which needs no server or network, and return its path."""
        target = Path(path).expanduser()
        try:
            with replacing(target) as draft:
                draft.write_text(self.html, encoding="utf-8")
        except OSError as error:
            raise SkytreeError(f"{target}: {os_cause(error)}") from None
        return target

    def _repr_html_(self) -> str:
        style = f"width: 100%; height: {FRAME_HEIGHT}px; border: 0"
        page = escape(self.html)
        return f'<iframe sandbox="allow-scripts" style="{style}" srcdoc="{page}"></iframe>'


def explore(images: Images, title: str, tile: str | None, x: Range, y: Range) -> Explorer:
    content = gather(images, tile, x, y)
    figures = {name: json_item(figure) for name, figure in lay_out(content["extent"]).items()}
    parts = {
        "style": _text("explorer.css"),
        "bokeh": "\n".join(Resources("inline", log_level="warn", components=["bokeh"]).js_raw),
        "content": _script_json(content | {"title": title, "figures": figures}),
        "script": _text("explorer.js"),
    }
    return Explorer(re.sub(r"/\* (\w+) \*/", lambda slot: parts[slot[1]], _text("explorer.html")))


def _text(name: str) -> str:
    return resources.files(__package__).joinpath(name).read_text(encoding="utf-8")


def _script_json(value: Any) -> str:
    """ASCII with no `<`, so that no name can end the script element that holds it."""
    return json.dumps(value, allow_nan=False).replace("<", "\\u003c")
