import pytest

from skytree.survey import job


def test_the_resume_key_reads_both_packages():
    assert set(job.PACKAGES) == {"maxtree_gpu", "skytree"}


@pytest.mark.parametrize("suffix", [".py", ".cpp", ".h", ".cu", ".cuh", ".pyc", ".so"])
def test_any_source_file_changes_the_resume_key_and_no_built_one(tmp_path, monkeypatch, suffix):
    (tmp_path / "trees/deep").mkdir(parents=True)
    (tmp_path / "trees/__init__.py").touch()
    monkeypatch.syspath_prepend(tmp_path)
    monkeypatch.setattr(job, "PACKAGES", ("trees",))
    before = job.code_version.__wrapped__()
    (tmp_path / f"trees/deep/kernel{suffix}").write_text("edited")
    assert (job.code_version.__wrapped__() == before) == (suffix in (".pyc", ".so"))
