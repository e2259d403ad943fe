"""Programs written against a release keep working: the surface may grow, and may lose nothing."""

import pytest
import yaml

from release import record

RELEASED = yaml.safe_load((record.HERE / "surface-0.1.0.yaml").read_text())


@pytest.fixture(scope="module")
def today(tmp_path_factory):
    return record.surface(tmp_path_factory.mktemp("surface"))


def takes_the_same_calls(old, new):
    """Whether every call that fits the parameters `old` fits `new`, with the same meaning."""
    if not (old and new):
        return old == new
    old_places, new_places = (
        text.partition("*")[0].replace("=", "").split() for text in (old, new)
    )
    was, now = set(old.split()), set(new.split())
    return (
        new_places[: len(old_places)] == old_places
        and all(word in now or f"{word}=" in now for word in was)
        and all(word in was or word.endswith("=") for word in now)
    )


@pytest.mark.parametrize("part", RELEASED)
def test_nothing_that_was_released_is_gone_or_changed(today, part):
    same = takes_the_same_calls if part == "names" else lambda old, new: old == new
    broken = {
        name: (old, today[part].get(name, "gone"))
        for name, old in RELEASED[part].items()
        if name not in today[part] or not same(old, today[part][name])
    }
    assert not broken


@pytest.mark.parametrize(
    ("new", "kept"),
    [
        ("a b= * c=", True),
        ("a= b= d= * c= e=", True),
        ("a b= c= *", True),
        ("a b= *", False),
        ("a d= * c=", False),
        ("a d= b= * c=", False),
        ("a b * c=", False),
        ("a * b= c=", False),
        ("a b= * c= d", False),
        ("", False),
    ],
)
def test_parameters_may_be_added_but_not_removed_renamed_moved_or_required(new, kept):
    assert takes_the_same_calls("a b= * c=", new) == kept
