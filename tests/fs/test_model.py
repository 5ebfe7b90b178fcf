"""Random operations, flushes and remounts give what they give in a plain directory."""

import errno
import os
import random
import shutil

import pytest

from tests.support.writers import MIB, assert_unmount_keeps_all, describe, noise

STEPS = 600
SIZES = [0, 1, 100, 4096, 5000, 70_000, MIB + 1]


def write(path, flags, offset, data):
    descriptor = os.open(path, flags, 0o644)
    try:
        os.lseek(descriptor, offset, os.SEEK_SET)
        return os.write(descriptor, data)
    finally:
        os.close(descriptor)


def choose_operation(chance, existing):
    """Returns a description, and a function that does it beneath a given root."""

    def choose_path():
        if existing and chance.random() < 0.6:
            return chance.choice(existing)
        return os.path.join(chance.choice(["", "", *existing]), chance.choice("abcd"))

    a, b = choose_path(), choose_path()
    size, offset = chance.choice(SIZES), chance.choice(SIZES)
    data = noise(size, chance.random())
    mode = chance.choice([0o700, 0o750, 0o777])
    create = os.O_WRONLY | os.O_CREAT
    operations = {
        "save": lambda root: write(root / a, create | os.O_TRUNC, 0, data),
        "save with a gap": lambda root: write(root / a, create | os.O_TRUNC, offset, data),
        "create": lambda root: write(root / a, create | os.O_EXCL, 0, data),
        "append": lambda root: write(root / a, create | os.O_APPEND, 0, data),
        "overwrite": lambda root: write(root / a, os.O_RDWR, offset, data),
        "synced edit": lambda root: write(root / a, os.O_RDWR | os.O_SYNC, offset, data),
        "truncate": lambda root: os.truncate(root / a, size),
        "read": lambda root: (root / a).read_bytes(),
        "copy": lambda root: bool(shutil.copyfile(root / a, root / b)),
        "mkdir": lambda root: os.mkdir(root / a),
        "rmdir": lambda root: os.rmdir(root / a),
        "unlink": lambda root: os.unlink(root / a),
        "rename": lambda root: os.rename(root / a, root / b),
        "link": lambda root: os.link(root / a, root / b, follow_symlinks=False),
        "symlink": lambda root: os.symlink("target", root / a),
        "chmod": lambda root: os.chmod(root / a, mode),
        "setxattr": lambda root: os.setxattr(root / a, "user.note", data[:50]),
        "removexattr": lambda root: os.removexattr(root / a, "user.note"),
    }
    likelihood = {"mkdir": 12, "rename": 16, "synced edit": 1, "symlink": 1}
    (name,) = chance.choices(list(operations), [likelihood.get(name, 4) for name in operations])
    return f"{name} {a} {b} {size=} {offset=}", operations[name]


def outcome(operation, root):
    try:
        return operation(root)
    except OSError as error:
        return errno.errorcode.get(error.errno, type(error))


@pytest.mark.parametrize("seed", range(int(os.environ.get("TIERFS_SEEDS", 3))))
def test_mount_matches_a_plain_directory(mount, tmp_path, seed):
    chance = random.Random(seed)
    plain = tmp_path / "plain"
    plain.mkdir()
    for step in range(1, STEPS + 1):
        existing = sorted(str(path.relative_to(plain)) for path in plain.rglob("*"))
        description, operation = choose_operation(chance, existing)
        print(step, description)  # Shown when the test fails.
        assert outcome(operation, mount.path) == outcome(operation, plain)
        if step % 100 != 0:
            continue
        expected = describe(plain, times=False)
        assert describe(mount.path, times=False) == expected
        if step % 300 == 100:
            mount.flush()
        else:
            assert_unmount_keeps_all(mount)
            mount.mount()
        assert describe(mount.disk, times=False) == expected
