import shutil

import pytest

from fits_samples import SKY, packed
from skytree.core.errors import SkytreeError
from skytree.io.write.owned import LEDGER, OwnedFolder


def write(folder, name, text):
    with OwnedFolder(folder).writing(name) as path:
        path.write_text(text)


def test_own_files_are_replaced_even_in_a_copy_of_the_folder(tmp_path):
    (tmp_path / "a").mkdir()
    write(tmp_path / "a", "file", "old")
    shutil.copytree(tmp_path / "a", tmp_path / "b", copy_function=shutil.copy)
    write(tmp_path / "b", "file", "newer")
    assert (tmp_path / "b" / "file").read_text() == "newer"


@pytest.mark.parametrize("ours_first", [False, True])
def test_a_foreign_or_edited_file_is_neither_replaced_nor_removed(tmp_path, ours_first):
    if ours_first:
        write(tmp_path, "file", "ours")
    (tmp_path / "file").write_text("the user's work")
    with pytest.raises(SkytreeError, match="will not be overwritten"):
        write(tmp_path, "file", "new")
    OwnedFolder(tmp_path).remove(["file"])
    assert (tmp_path / "file").read_text() == "the user's work"


@pytest.mark.parametrize("content", [b"mine", b'{"mine": 1}', packed(data=SKY[:2])])
def test_a_shorter_file_of_the_users_is_not_taken_for_a_damaged_one(tmp_path, content):
    write(tmp_path, "a.fits", "ours" * 9999)
    (tmp_path / "a.fits").write_bytes(content)
    with pytest.raises(SkytreeError, match="will not be overwritten"):
        write(tmp_path, "a.fits", "new")


def test_a_link_in_an_outputs_place_is_not_followed(tmp_path):
    (tmp_path / "file").symlink_to(tmp_path / "elsewhere")
    with pytest.raises(SkytreeError):
        write(tmp_path, "file", "new")
    assert not (tmp_path / "elsewhere").exists()


def test_a_failed_write_leaves_the_old_file_and_no_draft(tmp_path):
    write(tmp_path, "file", "old")
    with pytest.raises(KeyboardInterrupt), OwnedFolder(tmp_path).writing("file") as path:
        path.write_text("half")
        raise KeyboardInterrupt
    assert (tmp_path / "file").read_text() == "old"
    assert {path.name for path in tmp_path.iterdir()} == {"file", LEDGER}


def test_a_stop_between_the_ledger_and_the_rename_disowns_nothing(tmp_path):
    write(tmp_path, "file", "old")
    (tmp_path / "draft").write_text("longer text")

    class Unmovable(type(tmp_path)):
        def replace(self, target):
            raise KeyboardInterrupt

    with pytest.raises(KeyboardInterrupt):
        OwnedFolder(tmp_path).adopt({"file": Unmovable(tmp_path / "draft")})
    assert OwnedFolder(tmp_path).holds(["file"])
