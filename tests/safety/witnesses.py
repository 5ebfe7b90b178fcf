"""Programs that use a mount and check all that they see, while its daemon dies and is upgraded.

`python -m tests.safety.witnesses NAME FOLDER SCRATCH SEED` runs one until its stdin is closed, and
prints how many steps it took. Any error or wrong byte ends it with a traceback.
"""

import contextlib
import fcntl
import io
import itertools
import mmap
import os
import random
import select
import shutil
import sqlite3
import sys
from pathlib import Path

from tests.support.tiers import random_rounds
from tests.support.writers import KIB, MIB, noise


def reread(fd, size, offset=0):
    """From the daemon, and not from the kernel's cache."""
    os.posix_fadvise(fd, 0, 0, os.POSIX_FADV_DONTNEED)
    return os.pread(fd, size, offset)


def check_file(path, expected):
    with open(path, "rb") as file:
        assert reread(file.fileno(), len(expected) + 1) == expected, f"{path} has wrong bytes"


def trainer(folder, _scratch, chance):
    """Saves in place, by rename and in numbered folders, appends to a log, and reads all back."""
    pool, lines = noise(8 * MIB, chance.random()), b""

    def save(path, mode="wb"):
        start = chance.randrange(MIB)
        data = pool[start : start + chance.choice([100, 70 * KIB, MIB, 6 * MIB])]
        piece = chance.choice([8 * KIB, 100 * KIB + 1, 8 * MIB])
        with open(path, mode, buffering=0) as file:
            for at in range(0, len(data), piece):
                assert file.write(data[at : at + piece]) == len(data[at : at + piece])
        return data

    with open(folder / "train.log", "ab", buffering=0) as log:
        for step in itertools.count():
            (folder / f"checkpoint-{step}").mkdir()
            saved = {name: save(folder / name) for name in ("model", f"checkpoint-{step}/state")}
            saved["best"] = save(folder / "best.tmp", "x+b")
            (folder / "best.tmp").rename(folder / "best")
            if step >= 2:
                shutil.rmtree(folder / f"checkpoint-{step - 2}")
            for part in range(10):
                lines += b"step %d part %d\n" % (step, part)
                log.write(b"step %d part %d\n" % (step, part))
            for name, data in (saved | {"train.log": lines}).items():
                check_file(folder / name, data)
            yield


def editor(folder, _scratch, chance):
    """Changes one file at random, as fsx does. Half of the time the file has no name."""
    pool = noise(MIB, chance.random())
    while True:
        path, model = folder / "edited", bytearray()
        fd = os.open(path, os.O_RDWR | os.O_CREAT | chance.choice([0, os.O_EXCL]))
        unlink_at = chance.randrange(400)
        for step in range(200):
            at, size = chance.randrange(3 * MIB), chance.choice([1, 5 * KIB, 600 * KIB])
            if chance.random() < 0.2:
                os.ftruncate(fd, at)
                del model[at:]
                model += bytes(at - len(model))
            else:
                data = pool[step : step + size]
                assert os.pwrite(fd, data, at) == size
                model += bytes(max(0, at - len(model)))
                model[at : at + size] = data
            if chance.random() < 0.02:
                os.fsync(fd)
            if step == unlink_at:
                path.unlink()
            at = chance.randrange(3 * MIB)
            assert reread(fd, 200 * KIB, at) == model[at : at + 200 * KIB], "wrong bytes"
            assert os.fstat(fd).st_size == len(model)
            yield
        assert reread(fd, 4 * MIB) == model, "wrong bytes"
        os.close(fd)
        if unlink_at >= 200:
            check_file(path, model)
            path.unlink()


def database(folder, _scratch, chance):
    """SQLite in WAL mode, read through a second connection."""
    writer = sqlite3.connect(folder / "study.db", isolation_level=None)
    assert writer.execute("pragma journal_mode = wal").fetchone() == ("wal",)
    writer.execute("pragma wal_autocheckpoint = 50")
    writer.execute("create table trials (id integer primary key, result blob)")
    reader = sqlite3.connect(folder / "study.db", isolation_level=None)
    rows = {}
    for step in itertools.count():
        key = chance.randrange(300)
        rows[key] = chance.randbytes(chance.randrange(9000))
        writer.execute("replace into trials values (?, ?)", (key, rows[key]))
        assert dict(reader.execute("select * from trials where id = ?", (key,))) == {key: rows[key]}
        if step % 100 == 99:
            reader.close()
            reader = sqlite3.connect(folder / "study.db", isolation_level=None)
            assert reader.execute("pragma integrity_check").fetchall() == [("ok",)]
            assert dict(reader.execute("select * from trials")) == rows
        yield


def mapper(folder, _scratch, chance):
    """Keeps one shared mapping, and a lock on its file, for as long as it runs."""
    model = bytearray(2 * MIB)
    with open(folder / "array", "w+b") as file, open(folder / "array", "rb") as other:
        file.truncate(len(model))
        fcntl.flock(file, fcntl.LOCK_EX)
        inode = os.fstat(file.fileno()).st_ino
        with mmap.mmap(file.fileno(), 0) as mapping:
            while True:
                for _ in range(20):
                    at, data = chance.randrange(len(model) - 5000), chance.randbytes(5000)
                    mapping[at : at + 5000] = model[at : at + 5000] = data
                mapping.flush()
                mapping.madvise(mmap.MADV_DONTNEED)
                assert reread(other.fileno(), len(model)) == model, "the file has wrong bytes"
                assert mapping[:] == model, "the mapping has wrong bytes"
                assert (folder / "array").stat().st_ino == inode
                with contextlib.suppress(BlockingIOError):
                    fcntl.flock(other, fcntl.LOCK_EX | fcntl.LOCK_NB)
                    raise AssertionError("the lock is gone")
                yield


def renamer(folder, scratch, chance):
    """Each change to names must end as in a plain folder, which none would if it ran twice."""
    for lap in itertools.count():
        root, plain = folder / str(lap), scratch / str(lap)
        root.mkdir()
        with contextlib.redirect_stdout(io.StringIO()) as steps:
            try:
                list(random_rounds(chance.random(), root, plain, ["auto", "disk"], 1, 150))
            except AssertionError as failure:
                raise AssertionError(steps.getvalue()[-2000:]) from failure
        shutil.rmtree(root)
        shutil.rmtree(plain)
        yield


def sweeper(folder, _scratch, _chance):
    """Removes each file as it is listed, and must be shown all of them once."""
    names = {f"sample-{number:040}" for number in range(1200)}
    while True:
        for name in names:
            os.close(os.open(folder / name, os.O_CREAT | os.O_EXCL | os.O_WRONLY))
        for entry in os.scandir(folder):
            os.unlink(entry)
        assert os.listdir(folder) == []
        yield


WITNESSES = {w.__name__: w for w in (trainer, editor, database, mapper, renamer, sweeper)}


def main(name, folder, scratch, seed):
    steps = WITNESSES[name](Path(folder), Path(scratch), random.Random(int(seed)))
    print("ready", flush=True)
    for count, _ in enumerate(steps, 1):
        if select.select([sys.stdin], [], [], 0)[0]:
            print(count)
            return


if __name__ == "__main__":
    main(*sys.argv[1:])
