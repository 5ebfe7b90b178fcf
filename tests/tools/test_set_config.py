"""A config file, given to a real mount."""

import pytest

from tests.support.mounts import is_mounted, run


def test_a_mount_takes_its_options_from_the_file_unless_they_are_typed(workspace, tmp_path):
    (tmp_path / "t.toml").write_text('keep = 7\nflush = "1h"\nlog = "daemon.log"\n')
    workspace.mount(f"config={tmp_path}/t.toml")
    status = workspace.status()
    assert (status["keep"], status["flush_seconds"]) == (7, None)
    assert (tmp_path / "daemon.log").exists()


def test_a_bad_file_is_a_bad_option(workspace):
    (workspace.path / "t.toml").write_text("\nkeep = -1\n")
    refused = run("mount.tierfs", ".", "-o", "config=t.toml", cwd=workspace.path, check=False)
    assert refused.returncode == 1 and "t.toml:2: keep=-1" in refused.stderr
    assert not is_mounted(workspace.path)


def test_set_reads_the_largest_file_from_inside_the_mount(mount):
    (mount.path / "t.toml").write_text('keep = 4\nramdir = "/dev/shm"\n'.ljust(30 << 10, "\n"))
    changed = run("tierfs", "set", "config=./t.toml", cwd=mount.path)
    assert "keep=4" in changed.stdout
    assert changed.stderr.endswith("cannot change while mounted: ramdir\n")


@pytest.mark.parametrize("text", ['demote = "1d"', '[[rule]]\nmatch = "a"\ntier = "cold"'])
def test_set_changes_nothing_if_the_file_needs_a_cold_tier(mount, tmp_path, text):
    (tmp_path / "t.toml").write_text(f"keep = 4\n{text}")
    refused = run("tierfs", "set", mount.path, "config=t.toml", cwd=tmp_path, check=False)
    assert refused.returncode == 1
    assert "t.toml:2:" in refused.stderr and "this mount has none" in refused.stderr
    assert mount.status()["keep"] == 1


def test_a_file_inside_a_dead_mount_gets_advice_that_recovers_the_saves(workspace):
    (workspace.path / "t.toml").write_text("keep = 4\n")
    option = f"config={workspace.path}/t.toml"
    workspace.mount(option)
    (workspace.path / "save").write_text("saved")
    workspace.kill()
    refused = run("mount.tierfs", workspace.path, "-o", option, check=False)
    assert "fusermount3 -uz" in refused.stderr
    run("fusermount3", "-uz", workspace.path)
    workspace.mount(option)
    assert (workspace.path / "save").read_text() == "saved"
