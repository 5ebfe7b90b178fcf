"""What a row works with: the user's settings, a disk, a tmpfs and the load program."""

from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import ExitStack, contextmanager
from dataclasses import dataclass
from pathlib import Path

from .commands import Word, run
from .disk import Disk, loop_disk
from .filesystems import BOTH, Peer, mount_peer, mount_tierfs
from .results import Samples
from .scratch import new_folder, scratch_folder

ROOT = Path(__file__).resolve().parents[2]
PYTHON = ROOT / ".venv/bin/python"  # It has PyTorch and the other savers.

MIB = 1 << 20
MODEL_BYTES = 364_000_000
HARD_DISK_BYTES_PER_SECOND = 80_000_000


@dataclass(frozen=True)
class Settings:
    programs: Path
    scratch: Path
    filesystems: tuple[Peer, ...]
    quick: bool

    def scaled(self, amount: int) -> int:
        return amount // 10 if self.quick else amount

    def among(self, *candidates: Peer) -> list[Peer]:
        return [peer for peer in self.filesystems if peer in candidates]

    def without(self, unfit: Peer) -> list[Peer]:
        return [peer for peer in self.filesystems if peer != unfit]


@dataclass(frozen=True)
class Rig:
    programs: Path
    root: Path
    disk: Disk
    ram: Path

    def load(self, action: str, path: Path, *flags: Word, **options: int) -> list[float]:
        words = [f"--{name}={value}" for name, value in options.items()]
        output = run(self.programs / "tierfs-load", action, path, *flags, *words)
        return [float(line) for line in output.split()]

    def new_backing(self, peer: Peer) -> Path:
        return new_folder(self.disk.root if peer.on_disk else self.ram, peer.name)

    @contextmanager
    def mount_all(self, backings: Mapping[Peer, Path]) -> Iterator[dict[str, Path]]:
        with ExitStack() as stack:
            yield {
                peer.name: stack.enter_context(mount_tierfs(self.programs, backing, peer=peer)).path
                if peer in BOTH
                else stack.enter_context(mount_peer(peer, backing, self.ram))
                for peer, backing in backings.items()
            }

    def interleave(
        self, names: Sequence[str], rounds: int, turn: Callable[[str], list[float]], warm_up: bool
    ) -> Samples:
        """Takes turns, so that a slow spell of the machine falls on everyone alike."""
        samples: Samples = {name: [] for name in names}
        for index in range(-1 if warm_up else 0, rounds):
            # A turn can depend on whose came before it, so the first two change places as well.
            order = [*names[1::-1], *names[2:]] if index % 4 >= 2 else names
            for name in reversed(order) if index % 2 else order:
                # One filesystem's writeback must not run during the next one's turn.
                self.disk.sync()
                taken = turn(name)
                if index >= 0:
                    samples[name] += taken
        return samples


@contextmanager
def new_rig(
    settings: Settings, disk_mib: int, inodes: int = 65536, prewrite: bool = False
) -> Iterator[Rig]:
    size = 256 + settings.scaled(disk_mib)
    with scratch_folder(settings.scratch) as root, loop_disk(root, size, inodes, prewrite) as disk:
        ram = new_folder(root, "ram")
        run("mount", "-t", "tmpfs", "-o", "size=90%", "tmpfs", ram)
        yield Rig(settings.programs, root, disk, ram)
