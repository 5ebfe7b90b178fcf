"""Kills and upgrades the daemon at random moments, under programs that must notice nothing."""

import argparse
import contextlib
import os
import random
import signal
import subprocess
import sys
import tempfile
import time
from pathlib import Path

from tests.safety.witnesses import WITNESSES
from tests.support.mounts import CHECKOUT, TIMEOUT, Mount, wait_until
from tests.support.tiers import as_mirrored, assert_same
from tests.support.writers import assert_unmount_keeps_all

RULES = '[[rule]]\nmatch = "disk/"\ntier = "disk"\n'
COLD_RULE = '[[rule]]\nmatch = "checkpoint-*/"\ntier = "cold"\n'
# With these, it also dies in flushes, in spills, and in moves to other disks.
OPTIONS = (
    "flush=300ms,ram=256M",
    "flush=1s,ram=16M,keep=0",
    "flush=never,ram=256M",
    "flush=300ms,ram=32M,cold={}/cold,demote=200ms,mirror={}/mirror",
)


def kill_successor(keeper, chance):
    """Kills the next daemon while it takes over, or just after."""
    time.sleep(chance.uniform(0, 0.03))
    with contextlib.suppress(ProcessLookupError):
        for child in Path(f"/proc/{keeper}/task/{keeper}/children").read_text().split():
            os.kill(int(child), signal.SIGKILL)


def blow(mount, kind, chance):
    before = mount.watch_daemon()
    time.sleep(chance.expovariate(1 / 0.08))
    if kind == "upgrade":
        after = mount.upgrade()
        assert after["upgrades"] == before["upgrades"] + 1
        assert after["restarts"] == before["restarts"]
    elif kind == "keeper":
        os.kill(before["keeper_pid"], signal.SIGKILL)
        wait_until(lambda: mount.status()["keeper_pid"] != before["keeper_pid"], "a new keeper")
        after = mount.watch_daemon()
    else:
        mount.signal(signal.SIGKILL)
        if chance.random() < 0.2:
            kill_successor(before["keeper_pid"], chance)
        after = mount.watch_daemon()
        assert after["restarts"] > before["restarts"]
    assert (after["pid"] == before["pid"]) == (kind == "keeper")
    assert after["errors"] == []


@contextlib.contextmanager
def running(command, **options):
    pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE, "text": True}
    process = subprocess.Popen(list(map(str, command)), **pipes, **options)
    try:
        yield process
    finally:
        process.kill()


def storm(mount, scratch, options, kills, upgrades, seed, fsx=None):
    """Returns how many steps each program has taken."""
    chance = random.Random(seed)
    has_tiers = "cold" in options
    (scratch / "rules.toml").write_text(RULES + COLD_RULE * has_tiers)
    (scratch / "cold").mkdir(), (scratch / "mirror").mkdir()
    options = f"{options},config={{}}/rules.toml,log={{}}/log".replace("{}", str(scratch))
    mount.mount(options)
    with contextlib.ExitStack() as stack:
        programs = {}
        for name in WITNESSES:
            (mount.path / name).mkdir()
            command = [sys.executable, "-B", "-m", "tests.safety.witnesses", name]
            command += [mount.path / name, scratch / name, seed]
            programs[name] = stack.enter_context(running(command, cwd=CHECKOUT))
        for name, program in programs.items():
            assert program.stdout.readline() == "ready\n", f"{name} did not start"
        others = {}
        if fsx:
            command = [fsx, "-q", "-S", seed + 1, "-l", 4 << 20, "-P", scratch, mount.path / "fsx"]
            others["fsx"] = stack.enter_context(running(command))

        blows = ["kill"] * kills + ["upgrade"] * upgrades + ["keeper"] * (1 + kills // 50)
        chance.shuffle(blows)
        for number, kind in enumerate(blows, 1):
            try:
                blow(mount, kind, chance)
            except AssertionError as failure:
                raise AssertionError((scratch / "log").read_text()[-3000:]) from failure
            for name, program in (programs | others).items():
                assert program.poll() is None, f"{name} failed after {number} blows"

        steps = {}
        for name, program in (programs | others).items():
            if name in others:
                program.terminate()
            said = program.communicate(timeout=TIMEOUT)[0]
            assert program.returncode in (0, signal.SIGTERM), f"{name} failed: {said}"
            steps[name] = int(said.split()[-1])
    mount.flush()
    assert mount.status()["held_back"] == []
    if has_tiers:
        seen = as_mirrored(mount.path)
        mount.unmount()
        assert_same(seen, as_mirrored(scratch / "mirror"))
        mount.mount(options)
        assert_same(seen, as_mirrored(mount.path))
        mount.unmount()
    else:
        assert_unmount_keeps_all(mount)
    return steps


def main():
    parser = argparse.ArgumentParser(prog="tools/storm", description=__doc__)
    parser.add_argument("--kills", type=int, default=1000, help="in all (1000)")
    parser.add_argument("--upgrades", type=int, default=100, help="in all (100)")
    parser.add_argument("--seed", type=int, default=0, help="of the programs and the blows (0)")
    parser.add_argument("--fsx", help="the path of xfstests' fsx, to run beside the others")
    arguments = parser.parse_args()
    kills, upgrades = (-(-n // len(OPTIONS)) for n in (arguments.kills, arguments.upgrades))
    for seed, options in enumerate(OPTIONS, arguments.seed):
        with (
            tempfile.TemporaryDirectory(prefix="tierfs-storm-") as home,
            tempfile.TemporaryDirectory(prefix="tierfs-storm-", dir="/dev/shm") as ramdir,
        ):
            scratch = Path(home)
            (scratch / "workspace").mkdir()
            with contextlib.closing(Mount(scratch / "workspace", ramdir)) as mount:
                steps = storm(mount, scratch, options, kills, upgrades, seed, arguments.fsx)
        print(
            f"{options}: {kills} kills, {upgrades} upgrades, no fault; steps: {steps}", flush=True
        )


if __name__ == "__main__":
    main()
