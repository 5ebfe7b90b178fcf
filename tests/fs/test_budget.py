"""`budget=`, and changing the policy with `tierfs set`."""

import os

import pytest

from tests.support.mounts import run, wait_until
from tests.support.writers import MIB


def save(mount):
    contents = os.urandom(MIB)
    (mount.path / "model").write_bytes(contents)
    return contents


def await_flush(mount, contents):
    model = mount.disk / "model"
    wait_until(lambda: model.exists() and model.read_bytes() == contents, "it is flushed")


def test_the_budget_is_remembered_across_mounts_and_flush_now_overrides_it(workspace):
    workspace.mount("flush=0.1s,budget=4M")
    await_flush(workspace, save(workspace))
    workspace.unmount()
    workspace.mount("flush=0.1s,budget=4 MiB")
    contents = save(workspace)
    status = workspace.status()
    assert (status["budget_spent_bytes"], status["budget_age_seconds"]) == (MIB, 6 * 3600)
    assert status["waiting_for_budget"] and status["next_flush_seconds"] > 5.9 * 3600
    workspace.flush()
    assert (workspace.disk / "model").read_bytes() == contents


def test_a_new_policy_applies_to_what_is_already_waiting(mount):
    contents = save(mount)
    changed = run("tierfs", "set", mount.path, "Flush=100ms", "keep=3,BUDGET=2g")
    assert changed.stdout == "flush=0.1s, idle=never, fsync=ram, keep=3, budget=2.0 GiB\n"
    await_flush(mount, contents)
    contents = save(mount)
    assert mount.status()["waiting_for_budget"]
    run("tierfs", "set", "budget=off", cwd=mount.path)
    await_flush(mount, contents)


@pytest.mark.parametrize(
    ("option", "cause"),
    [
        ("ramdir=/dev/shm", "cannot change while mounted"),
        ("ram=1K", "is the unit missing"),
        ("noexec", "cannot change while mounted"),
        ("buget=1G", "did you mean 'budget'"),
        ("budget=20", "unit missing"),
        ("budget=5%", "must be a size"),
        ("flush", "needs a value"),
    ],
)
def test_a_bad_option_names_its_cause_and_changes_nothing(mount, option, cause):
    refused = run("tierfs", "set", mount.path, "keep=5", option, check=False)
    assert refused.returncode == 1 and cause in refused.stderr
    assert mount.status()["keep"] == 1


def test_a_flush_starts_once_what_waits_has_shrunk_to_fit(workspace):
    workspace.mount("flush=1s,budget=1536K")
    with (workspace.path / "scratch").open("wb") as scratch:
        scratch.write(bytes(2 * MIB))
    contents = save(workspace)
    wait_until(lambda: workspace.status()["oldest_dirty_seconds"] > 1.2, "the flush is overdue")
    (workspace.path / "scratch").unlink()
    await_flush(workspace, contents)
