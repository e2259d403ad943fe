"""Run the notebooks and store their outputs, with small pictures.

python notebooks/refresh.py [NOTEBOOK...]
"""

import base64
import io
import sys
import tempfile
from pathlib import Path

import nbformat
from nbclient import NotebookClient
from PIL import Image

NOTEBOOKS = sorted(Path(__file__).parent.glob("*.ipynb"))
PALETTE = 200  # colours of a plot
LARGEST_PNG = 45_000  # bytes; a larger picture is mostly sky noise, which JPEG stores better
JPEG_QUALITY = 75


def execute(path: Path, folder: Path, **choices: object) -> nbformat.NotebookNode:
    """The notebook, run afresh in this folder. Raises if a cell does.

    choices: other values for the names that its first code cell sets, such as `PATH`.
    """
    notebook = nbformat.read(path, as_version=4)
    first = next(cell for cell in notebook.cells if cell.cell_type == "code")
    first.source += "".join(f"\n{name} = {value!r}" for name, value in choices.items())
    resources = {"metadata": {"path": str(folder)}}
    return NotebookClient(notebook, resources=resources, record_timing=False).execute()


def shrink(data: dict[str, str]) -> None:
    picture = Image.open(io.BytesIO(base64.b64decode(data.pop("image/png")))).convert("RGB")
    kind, stored = "image/png", io.BytesIO()
    picture.quantize(PALETTE, Image.Quantize.MAXCOVERAGE).save(stored, "PNG", optimize=True)
    if stored.tell() > LARGEST_PNG:
        kind, stored = "image/jpeg", io.BytesIO()
        picture.save(stored, "JPEG", quality=JPEG_QUALITY, subsampling=0, optimize=True)
    data[kind] = base64.b64encode(stored.getvalue()).decode()


def main() -> None:
    with tempfile.TemporaryDirectory() as folder:
        for path in map(Path, sys.argv[1:] or NOTEBOOKS):
            notebook = execute(path, Path(folder))
            notebook.metadata.language_info = {"name": "python"}
            for cell in (cell for cell in notebook.cells if cell.cell_type == "code"):
                # Libraries' warnings hold the paths of whoever ran this.
                cell.outputs = [output for output in cell.outputs if output.get("name") != "stderr"]
                for output in cell.outputs:
                    if "image/png" in output.get("data", ()):
                        shrink(output.data)
                    if "<iframe" in output.get("data", {}).get("text/html", ""):
                        output.data = {"text/plain": "Run this cell to see the explorer."}
            nbformat.write(notebook, path)
            print(f"{path.name}: {path.stat().st_size // 1000} kB")


if __name__ == "__main__":
    main()
