import matplotlib
import pytest
from matplotlib import pyplot as plt

import skytree
from skytree import demo
from skytree.config import CHECK_IMAGES

matplotlib.use("Agg")


@pytest.fixture(scope="session")
def seen(tmp_path_factory, method):
    """Four small overlapping tiles, run with every product that there is to look at."""
    survey = demo.write_survey(tmp_path_factory.mktemp("seen") / "input", size=320, overlap=64)
    products = {"regions": True, "ldac": True, "check_images": list(CHECK_IMAGES)}
    settings = {f"output.{key}": value for key, value in products.items()}
    return skytree.run(survey, {"method": method} | settings, quiet=True)


@pytest.fixture(autouse=True)
def close_figures():
    yield
    plt.close("all")
