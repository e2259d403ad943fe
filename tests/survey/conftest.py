import pytest

import skytree
from skytree import demo


@pytest.fixture(scope="session")
def survey(tmp_path_factory):
    """The YAML file of four small overlapping tiles. Tests that change it work on a copy."""
    return demo.write_survey(tmp_path_factory.mktemp("survey") / "input", size=256, overlap=80)


@pytest.fixture(scope="session")
def undisturbed(survey, tmp_path_factory):
    """That survey, run in this process with nothing going wrong."""
    out = tmp_path_factory.mktemp("undisturbed")
    return skytree.run(survey, {"output.report": False}, out=out, quiet=True)
