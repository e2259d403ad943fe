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
from skytree.view.windows import slid_inside, window_on

BLEND_ARCSEC = 6
VIEW = 240  # pixels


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
    view = slid_inside(window_on(largest, VIEW), run.image(largest["tile"]).shape)

    figure = plt.figure(figsize=(13, 4.7), dpi=100)
    run.plot.tree(richest_blend(sources), size=45, figure=figure)
    blend, tree = figure.axes
    rows = run.catalog[run.catalog["is_primary"] | (run.catalog["flags"] & Flag.DUPLICATE > 0)]
    rows["is_primary"] = True  # one tile is shown, so there is one detection of each
    ranges = {"x": (view.x0, view.x1), "y": (view.y0, view.y1)}
    field = run.plot.sources(largest["tile"], rows, **ranges, ax=figure.add_subplot())

    bare = {"xlabel": "", "ylabel": "", "xticks": [], "yticks": []}
    field.set(title="Sources in the demo survey", position=(0.005, 0.13, 0.29, 0.8), **bare)
    blend.set(title="One blend", position=(0.305, 0.13, 0.29, 0.8), **bare)
    tree.set(title="Its max-tree", position=(0.65, 0.13, 0.29, 0.8), xlabel="")
    field.get_legend().set_bbox_to_anchor((0.5, 0.085))
    figure.legends[0].set_bbox_to_anchor((0.63, 0.025))
    figure.savefig(drawn := io.BytesIO())

picture = Image.open(drawn).convert("RGB").quantize(method=Image.Quantize.MAXCOVERAGE, kmeans=1)
picture.save(Path(__file__).with_name("demo.png"), optimize=True)
