"""A workspace with rules, a cold tier and a mirror, and ways to look at each."""

import contextlib
import ctypes
import json
import os
import random
import shutil
import stat

import pytest

from tests.support.mounts import is_mounted, run
from tests.support.writers import describe, noise, stop

# The top folder of each name has that tier.
RULES = "".join(
    f'[[rule]]\nmatch = "/{tier}/"\ntier = "{tier}"\n' for tier in ("cold", "disk", "ram")
)


class Tiers:
    """`mount` with the folders `cold` and `mirror` beside it."""

    def __init__(self, mount, home):
        self.mount, self.path, self.disk = mount, mount.path, mount.disk
        self.config = home / "tierfs.toml"
        self.cold, self.mirror = home / "cold", home / "mirror"
        self.cold.mkdir(exist_ok=True)
        self.mirror.mkdir(exist_ok=True)

    def start(self, options="", rules="", cold=False, mirror=False):
        self.config.write_text(rules)
        options += f",config={self.config}"
        options += f",cold={self.cold}" if cold else ""
        options += f",mirror={self.mirror}" if mirror else ""
        return self.mount.mount(options)

    def refusal(self, options):
        """What mount.tierfs says when it does not mount."""
        done = run(
            "mount.tierfs", self.path, "-o", f"ramdir={self.mount.ramdir},{options}", check=False
        )
        if done.returncode == 0:
            self.mount.watch_daemon()
        assert done.returncode != 0, "it mounted"
        return done.stderr

    def stop(self):
        stop(self.mount)

    def save(self, name, data):
        (self.path / name).parent.mkdir(parents=True, exist_ok=True)
        (self.path / name).write_bytes(data)

    def tierfs(self, command, *names, check=True):
        return run("tierfs", *command.split(), *(self.path / name for name in names), check=check)

    def explain(self, name):
        return json.loads(self.tierfs("explain --json", name).stdout)

    def cold_links(self):
        """Where each symlink of the main disk that leads to the cold tier points, below it."""
        return {
            name: os.path.relpath(entry.content, self.cold)
            for name, entry in describe(self.disk).items()
            if (self.disk / name).is_symlink() and entry.content.startswith(f"{self.cold}/")
        }

    def assert_cold_is(self, *names):
        """Just these are cold, each at its own path, and the cold disk has no other file."""
        assert_same({name: name for name in names}, self.cold_links())
        assert sorted(files(self.cold)) == sorted(names), f"it has {list(files(self.cold))}"

    def assert_mirrored(self):
        assert_same(as_mirrored(self.path), as_mirrored(self.mirror))


def files(root):
    """The bytes of each file beneath `root`, by path, as read through any symlink."""
    return {name: (root / name).read_bytes() for name in describe(root) if (root / name).is_file()}


def without_folder_times(root):
    """A description with the times of regular files only."""
    return {
        name: entry if stat.S_ISREG(entry.mode) else entry._replace(mtime=None)
        for name, entry in describe(root).items()
    }


def as_mirrored(root):
    """Hard links become separate files."""
    return {
        name: entry._replace(first_name=None, links=None)
        for name, entry in without_folder_times(root).items()
    }


def assert_same(expected, seen):
    differing = [name for name in expected | seen if expected.get(name) != seen.get(name)]
    assert not differing, str([(name, expected.get(name), seen.get(name)) for name in differing])


def exchange(a, b):
    at_cwd, rename_exchange = -100, 2
    libc = ctypes.CDLL(None, use_errno=True)
    if libc.renameat2(at_cwd, os.fsencode(a), at_cwd, os.fsencode(b), rename_exchange) != 0:
        raise OSError(ctypes.get_errno(), "renameat2")


@contextlib.contextmanager
def absent(folder):
    """Leaves an empty mount point in the folder's place, and checks that it stays empty."""
    away = folder.rename(folder.with_name(f"{folder.name}.away"))
    folder.mkdir()
    yield
    assert os.listdir(folder) == []
    away.rename(folder)


@contextlib.contextmanager
def small_disk(folder, size):
    folder.mkdir(exist_ok=True)
    if run("mount", "-t", "tmpfs", "-o", f"size={size}", "none", folder, check=False).returncode:
        pytest.skip("cannot mount a tmpfs")
    try:
        yield folder
    finally:
        if is_mounted(folder):
            run("umount", "--lazy", folder)


def _write(path, flags, offset, data):
    with open(os.open(path, flags, 0o644), "wb", buffering=0) as file:
        file.seek(offset)
        return file.write(data)


def _operation(chance, tops, existing):
    """Returns a description, and a function that does it beneath a given root."""

    def choose_path():
        if existing and chance.random() < 0.55:
            return chance.choice(existing)
        return os.path.join(chance.choice([*tops, *tops, *existing]), chance.choice("abcd"))

    a, b = choose_path(), choose_path()
    size, offset = chance.choices([0, 1, 100, 5000, 70_000], [1, 2, 2, 6, 2], k=2)
    data = noise(size, chance.random())
    mode = chance.choice([0o700, 0o750, 0o777])
    create = os.O_WRONLY | os.O_CREAT
    operations = {
        "save": (14, lambda root: _write(root / a, create | os.O_TRUNC, 0, data)),
        "append": (4, lambda root: _write(root / a, create | os.O_APPEND, 0, data)),
        "overwrite": (4, lambda root: _write(root / a, os.O_RDWR, offset, data)),
        "synced edit": (1, lambda root: _write(root / a, os.O_RDWR | os.O_SYNC, offset, data)),
        "truncate": (2, lambda root: os.truncate(root / a, size)),
        "read": (3, lambda root: (root / a).read_bytes()),
        "copy": (3, lambda root: bool(shutil.copyfile(root / a, root / b))),
        "mkdir": (8, lambda root: os.mkdir(root / a)),
        "rmdir": (3, lambda root: os.rmdir(root / a)),
        "unlink": (4, lambda root: os.unlink(root / a)),
        "rename": (16, lambda root: os.rename(root / a, root / b)),
        "exchange": (4, lambda root: exchange(root / a, root / b)),
        "link": (2, lambda root: os.link(root / a, root / b, follow_symlinks=False)),
        "symlink": (1, lambda root: os.symlink("target", root / a)),
        "chmod": (2, lambda root: os.chmod(root / a, mode)),
        "setxattr": (2, lambda root: os.setxattr(root / a, "user.note", data[:50])),
    }
    (name,) = chance.choices(list(operations), [weight for weight, _ in operations.values()])
    return f"{name} {a} {b} {size=} {offset=}", operations[name][1]


def _outcome(operation, root):
    try:
        return operation(root)
    except OSError as error:
        return f"error {error.errno}"


def random_rounds(seed, root, plain, tops, rounds, steps=60):
    """Does the same in a mount and a plain folder. Pauses after each round."""
    chance = random.Random(seed)
    for top in tops:
        (root / top).mkdir()
        (plain / top).mkdir(parents=True)
    for _ in range(rounds):
        for _ in range(steps):
            existing = sorted(str(path.relative_to(plain)) for path in plain.glob("*/**/*"))
            description, operation = _operation(chance, tops, existing)
            expected = _outcome(operation, plain)
            print(description, str(expected)[:12])
            assert _outcome(operation, root) == expected, description
        yield
        assert_same(describe(plain, times=False), describe(root, times=False))
