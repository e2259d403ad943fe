"""Draw docs/demo.png from the demo survey: python docs/make_demo_picture.py"""

import io
import tempfile
from pathlib import Path

import numpy as np
from matplotlib import pyplot as plt
from PIL import Image
from scipy.spatial import KDTree

import skytree
from skytree import demo
from skytree.flags import Flag

BLEND_ARCSEC = 6
VIEW = 240  # pixels
PALETTE = 160


def richest_blend(sources):
    """The source near which most branches of the first tree join one another."""
    saddle = sources["peak"] - sources["contrast"]
    joined = sources[(saddle > 3) & (sources["contrast"] > 5) & (sources["flags"] < Flag.DIFFUSE)]
    places = np.column_stack([joined["ra"], joined["dec"]]) * 3600
    return joined[
        KDTree(places).query_ball_point(places, BLEND_ARCSEC, return_length=True).argmax()
    ]


with tempfile.TemporaryDirectory() as folder:
    survey = demo.write_survey(Path(folder) / "input")
    run = skytree.run(survey, {"output.check_images": ["significance"]}, quiet=True)
    sources = run.catalog[run.catalog["is_primary"]]
    largest = sources[sources["area"].argmax()]
    tile = run.tiles[run.tiles["tile"] == largest["tile"]][0]
    x, y = (
        int(np.clip(largest[axis] - VIEW // 2, 0, tile[side] - VIEW))
        for axis, side in (("x", "width"), ("y", "height"))
    )

    figure = plt.figure(figsize=(12.5, 4.3), dpi=96, layout="constrained")
    left, right = figure.subfigures(1, 2, width_ratios=(1, 2.3))
    rows = run.catalog[run.catalog["flags"] & (Flag.KNOT | Flag.SPIKE) == 0]
    rows["is_primary"] = True  # in this tile, whichever has the better sight
    ax = run.plot.sources(tile["tile"], rows, x=(x, x + VIEW), y=(y, y + VIEW), ax=left.subplots())
    ax.set(title="Sources in the demo survey", xlabel="", ylabel="", xticks=[], yticks=[])
    ax.get_legend().set_bbox_to_anchor((0.5, -0.02))
    run.plot.tree(richest_blend(sources), size=61, figure=right)
    right.axes[0].set(title="One blend", xlabel="", ylabel="", xticks=[], yticks=[])
    right.axes[1].set(title="Its max-tree")
    figure.savefig(drawn := io.BytesIO())

picture = Image.open(drawn).convert("RGB").quantize(PALETTE, Image.Quantize.MAXCOVERAGE)
picture.save(Path(__file__).with_name("demo.png"), optimize=True)
