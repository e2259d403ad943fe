import runpy
from pathlib import Path

from skytree.catalog.sources import catalog_columns


def test_no_column_is_declared_twice():
    names = [column.name.lower() for column in catalog_columns([3, 5])]
    assert len(set(names)) == len(names)


def test_the_catalog_page_is_current():
    script = runpy.run_path(Path(__file__).parents[2] / "docs" / "make_catalog_page.py")
    page = script["PAGE"].read_text(encoding="utf-8")
    assert page == script["page"](), "run: python docs/make_catalog_page.py"
