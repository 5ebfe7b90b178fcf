import pytest


@pytest.fixture
def job(mount):
    """A folder whose two files are on disk, beside another job's."""
    for folder in ("job", "other"):
        (mount.path / folder).mkdir()
        for name in "ab":
            (mount.path / folder / name).write_text("1\n")
    mount.flush()
    return mount.path / "job"
