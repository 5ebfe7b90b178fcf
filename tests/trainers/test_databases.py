"""Real databases lose power at random moments. Each must open, with what it had acknowledged."""

import os
import random
import signal
import subprocess
import time

import pytest

from tests.safety.rounds import wipe
from tests.support.mounts import TIMEOUT, Mount, run
from tests.trainers.disks import TrainingDisk
from tests.trainers.test_power_cuts import SEEDS

CUTS = 5
ENVIRONMENT = {"PATH": os.environ["PATH"], "GIT_CONFIG_NOSYSTEM": "1"}

# Given a folder and a number, a writer adds that record and the next ones, and prints the number of
# each that is durable. Given the folder, a reader checks it and prints the numbers that it finds.
LEVELDB_WRITER = """
import itertools, os, plyvel, sys
db = plyvel.DB(sys.argv[1], create_if_missing=True, write_buffer_size=65536)
for number in itertools.count(int(sys.argv[2])):
    db.put(b"%d" % number, os.urandom(4000), sync=True)
    print(number, flush=True)
"""
# Not with paranoid_checks: on the bare ext4 too, a cut can tear the record that is being written.
LEVELDB_READER = """
import plyvel, sys
db = plyvel.DB(sys.argv[1])
print(*(int(key) for key, _ in db.iterator(verify_checksums=True)))
"""
# ldb syncs a record when it next opens the database.
ROCKSDB_WRITER = """
for ((n = $1; ; ++n)); do
  ldb --db="$0" --create_if_missing put "$n" value >/dev/null
  ((n % 5)) || ldb --db="$0" compact >/dev/null
  ((n == $1)) || echo "$((n - 1))"
done
"""
ROCKSDB_READER = 'ldb --db="$0" checkconsistency >&2; ldb --db="$0" scan --no_value'
# git syncs no folder, so a commit is durable once the next has synced a file. It leaves its locks.
GIT_WRITER = """
git init -q "$0"; cd "$0"; find .git -name '*.lock' -delete
for ((n = $1; ; ++n)); do
  echo "$n" >notes
  git -c core.fsync=all add notes
  git -c core.fsync=all -c user.name=Test -c user.email=test@example.invalid commit -qm "$n"
  ((n == $1)) || echo "$((n - 1))"
done
"""
GIT_READER = 'git -C "$0" fsck --full --strict >&2; git -C "$0" log --format=%s'

PYTHON = ["/usr/bin/python3", "-c"]  # The one that has Debian's plyvel.
BASH = ["bash", "-ec"]
DATABASES = {
    "leveldb": ([*PYTHON, LEVELDB_WRITER], [*PYTHON, LEVELDB_READER]),
    "rocksdb": ([*BASH, ROCKSDB_WRITER], [*BASH, ROCKSDB_READER]),
    "git": ([*BASH, GIT_WRITER], [*BASH, GIT_READER]),
}


def write_until_cut(command, disk, chance):
    """Returns the numbers that were acknowledged before the cut."""
    with (
        disk.power_switch(chance.random() < 0.5) as cut_power,
        subprocess.Popen(
            command, stdout=subprocess.PIPE, bufsize=0, env=ENVIRONMENT, start_new_session=True
        ) as writer,
    ):
        try:
            printed = writer.stdout.readline()
            time.sleep(chance.uniform(0, 2.5))
            assert writer.poll() is None, "the writer has failed"
            os.set_blocking(writer.stdout.fileno(), False)
            printed += writer.stdout.read() or b""
            cut_power()
        finally:
            os.killpg(writer.pid, signal.SIGKILL)
            writer.wait(TIMEOUT)
    return {int(line) for line in printed.split(b"\n")[:-1]}


@pytest.mark.parametrize("name", DATABASES)
@pytest.mark.parametrize("kind", ["ext4", "xfs"])
@pytest.mark.parametrize("seed", SEEDS)
def test_a_database_opens_after_each_cut(name, kind, seed, tmp_path, ramdir):
    chance = random.Random(f"{name} {kind} {seed}")
    writer, reader = DATABASES[name]
    promised, found = set(), set()
    with TrainingDisk(tmp_path, kind) as disk:
        folder = disk.workspace / "database"
        for cut in range(CUTS + 1):
            mount = Mount(disk.workspace, ramdir)
            try:
                mount.mount("flush=1s")
                if promised:
                    found = set(map(int, run(*reader, folder, env=ENVIRONMENT).stdout.split()))
                    assert not promised - found, "acknowledged records are missing"
                if cut < CUTS:
                    command = [*writer, folder, str(max(found, default=0) + 1)]
                    promised |= write_until_cut(command, disk, chance)
            finally:
                mount.close()
            wipe(ramdir)
            disk.restart()
    assert len(promised) >= CUTS
