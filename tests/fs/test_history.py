"""Going back, the guard against NaNs, and `latest`, on real mounts with the real savers."""

import json
import os
import sys

import pytest
import safetensors.torch
import torch

from tests.support.mounts import run, wait_until


def save_step(folder, step, bad=None, dtype=torch.float32, size=1000):
    """Two files, each with a mask of infinities."""
    weights = torch.full((size,), float(step))
    if bad is not None:
        weights[-1] = bad
    state = {"weights": weights.to(dtype), "mask": torch.full((4,), -torch.inf)}
    folder.mkdir(exist_ok=True)
    torch.save({**state, "ids": torch.full((4,), -1)}, folder / "model.pt")
    safetensors.torch.save_file(state, folder / "ema.safetensors")


def steps_in(folder):
    return [
        int(state["weights"][0].float())
        for state in (
            torch.load(folder / "model.pt"),
            safetensors.torch.load_file(folder / "ema.safetensors"),
        )
    ]


def history(path):
    return json.loads(run("tierfs", "history", "--json", path).stdout)["history"]


def test_restore_goes_back_as_a_set_across_restarts_and_can_be_undone(mount):
    job = mount.path / "job"
    for step in range(1, 7):
        save_step(job, step)
        if step == 2:
            mount.flush()
    listed = history(job)
    assert [(each["kind"], each.get("back")) for each in listed] == [
        *[("savepoint", back) for back in (1, 2, 3)],
        ("version", None),
    ]
    assert listed[0]["files"] == ["job/ema.safetensors", "job/model.pt"]
    mount.restart()
    mount.upgrade()
    mount.kill()
    mount.mount()
    assert "--back 3" in run("tierfs", "history", job).stdout
    assert "no savepoint" in run("tierfs", "restore", "--back", 4, job, check=False).stderr
    assert steps_in(job) == [6, 6]
    with open(job / "model.pt", "rb") as reader:
        run("tierfs", "restore", "--back", 3, f"{job}/")
        assert int(torch.load(reader)["weights"][0]) == 6
    assert steps_in(job) == steps_in(mount.disk / "job") == [3, 3]
    run("tierfs", "restore", "--back", 1, job / "model.pt")
    assert steps_in(job) == [6, 6]


def test_restore_takes_one_way_of_choosing(mount):
    for flags in (["--back=0"], ["--back=1", "--version=1"], ["--back=1", "--last-good"]):
        assert run("tierfs", "restore", *flags, mount.path, check=False).returncode == 2


@pytest.mark.parametrize("dtype", [torch.float32, torch.float16, torch.bfloat16, torch.float64])
def test_the_last_good_save_is_pinned_until_it_is_unpinned(mount, dtype):
    job = mount.path / "job"
    save_step(job, 1, dtype=dtype)
    save_step(job, 2, torch.inf, dtype)
    mount.flush()
    assert not mount.status()["warnings"]
    save_step(job, 3, dtype=dtype)
    for step in range(4, 12):
        save_step(job, step, torch.nan, dtype)
    wait_until(lambda: mount.status()["pinned"], "the guard has seen it")
    assert "has gained NaNs" in run("tierfs", "status", job).stdout
    mount.unmount()
    mount.wait_for_exit()

    assert [each["kind"] for each in history(job)].count("pinned") == 1
    run("tierfs", "restore", "--last-good", job)
    assert steps_in(job) == [3, 3]
    mount.mount()
    assert mount.status()["pinned"][0]["on_disk"]
    run("tierfs", "unpin", job)
    assert not mount.status()["warnings"]
    assert not os.listdir(mount.disk / ".tierfs/pinned")


SERIES = """
import pathlib, sys
for step in range(1, 6):
    pathlib.Path(sys.argv[1], f"model_{step}000_steps.zip").write_bytes(bytes([step]) * (1 << 20))
"""


def test_run_names_the_option_for_a_series_and_that_option_saves_as_much(workspace):
    def train(options):
        words = ["tierfs", "run", workspace.path, "-o", f"ramdir={workspace.ramdir},{options}"]
        return run(*words, "--", sys.executable, "-c", SERIES, workspace.path).stderr

    assert "-o 'latest=model_*_steps.zip' would have saved 4.0 MiB" in train("")
    for path in workspace.path.glob("*.zip"):
        path.unlink()
    assert "latest" not in train("latest=model_*_steps.zip")
    assert [path.name for path in workspace.path.glob("*.zip")] == ["model_5000_steps.zip"]


@pytest.mark.parametrize(
    "config",
    [
        'latest = "checkpoint-*"',
        'Latest = ["other-*", "checkpoint-*/"]',
        '[[rule]]\nlatest = "checkpoint-*"',
        '[[rule]]\nlatest = true\nmatch = "checkpoint-*"',
        'latest = "*-*"\n[[rule]]\nmatch = "/elsewhere"\nlatest = false',
    ],
)
def test_members_go_oldest_first_but_not_those_that_are_wanted(workspace, tmp_path, config):
    (tmp_path / "config.toml").write_text(config)
    workspace.mount(f"ram=24M,config={tmp_path}/config.toml")
    workspace.restart()

    def members(top):
        return sorted(int(path.name[11:]) for path in top.glob("checkpoint-*"))

    for step in range(1, 15):
        save_step(workspace.path / f"checkpoint-{step}", step, size=400_000)
        if step == 3:
            (workspace.path / "best").symlink_to("checkpoint-2")
    assert workspace.status()["flushed_bytes"] == 0
    left = members(workspace.path)
    assert left == [2, *range(left[1], 15)]
    assert 4 < left[1] < 12
    wait_until(lambda: not (workspace.path / "checkpoint-1").exists(), "the kernel has heard")
    assert [steps_in(workspace.path / f"checkpoint-{step}")[0] for step in left] == left
    assert "passed it over" in run("tierfs", "explain", workspace.path / "checkpoint-12").stdout
    run("tierfs", "pin", workspace.path / "checkpoint-12")
    workspace.unmount()
    assert members(workspace.path) == [2, 12, 14]


@pytest.mark.parametrize(
    ("option", "cause"),
    [
        ("latest=checkpoint-500", "needs a *"),
        ("history=-1", "whole number"),
        ("flush=now", "only a rule"),
        ("on_flush=rclone", "config file"),
    ],
)
def test_a_wrong_option_names_its_cause(mount, option, cause):
    assert cause in run("tierfs", "set", mount.path, option, check=False).stderr


def test_a_file_that_is_ruled_now_is_flushed_alone(workspace, tmp_path):
    (tmp_path / "config.toml").write_text('[[rule]]\nmatch = "best.pt"\nflush = "Now"\n')
    workspace.mount(f"config={tmp_path}/config.toml")
    for name in ("last.pt", "best.pt"):
        torch.save({}, workspace.path / name)
    wait_until((workspace.disk / "best.pt").exists, "it is on disk")
    assert not (workspace.disk / "last.pt").exists()
    assert "flush=now" in run("tierfs", "explain", workspace.path / "best.pt").stdout
