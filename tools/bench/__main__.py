"""Measures tierfs and its peers against the project's targets. Needs root.

Exits with 1 if a row could not be measured. A missed target shows in the table only.
"""

import argparse
import os
import shutil
import signal
import sys
import time
from pathlib import Path

from .commands import BenchError
from .filesystems import BOTH, PEERS, TIERFS, Peer
from .report import Report, RowReport, describe_machine, method_of
from .results import judge_keeper
from .rig import ROOT, Settings
from .rows import ROWS

_ENDINGS = (signal.SIGINT, signal.SIGTERM, signal.SIGHUP)
_PEERS_BY_NAME = {peer.name: peer for peer in PEERS}


def _row(name: str) -> str:
    if name not in ROWS:
        raise argparse.ArgumentTypeError(f"no row {name!r}; choose from {', '.join(ROWS)}")
    return name


def _peers(names: str) -> list[Peer]:
    chosen = set(names.split(",")) - {"none"}
    if unknown := chosen - _PEERS_BY_NAME.keys():
        raise argparse.ArgumentTypeError(
            f"no peer {min(unknown)!r}; choose from {', '.join(_PEERS_BY_NAME)}"
        )
    return [peer for peer in PEERS if peer.name in chosen]


def _parser() -> argparse.ArgumentParser:
    parser = argparse.ArgumentParser(
        prog="tools/benchmark", description=__doc__, allow_abbrev=False
    )
    add = parser.add_argument
    add("rows", nargs="*", type=_row, metavar="ROW", help=f"{', '.join(ROWS)} (default: all)")
    add(
        "--peers",
        type=_peers,
        default=PEERS,
        metavar="A,B",
        help=f"{', '.join(_PEERS_BY_NAME)}, or none (default: all)",
    )
    add("--peers-only", action="store_true", help="leave tierfs out")
    add("--quick", action="store_true", help="a tenth of every size")
    add("--json", type=Path, metavar="FILE", help="also write the results, with every sample")
    add(
        "--bin",
        type=Path,
        default=ROOT / "build/bin",
        metavar="DIR",
        help="take the programs from here, and build nothing",
    )
    add(
        "--scratch",
        type=Path,
        default=Path("/var/tmp"),
        metavar="DIR",
        help="a folder on a real disk, with 5 GB free (default: %(default)s)",
    )
    return parser


def _obstacle(settings: Settings, json_path: Path | None) -> str | None:
    if not settings.filesystems:
        return "nothing to measure: name some --peers, or drop --peers-only"
    if os.geteuid() != 0:
        return "loop devices and cgroups need root; run tools/benchmark, which uses sudo"
    for folder in [settings.scratch, *([json_path.parent] if json_path else [])]:
        if not folder.is_dir():
            return f"{folder} is not a folder"
    built = [
        "tierfs-load",
        *(["mount.tierfs", "tierfs", "tierfs-replay"] if settings.among(*BOTH) else []),
    ]
    for name in built:
        if not (settings.programs / name).is_file():
            return f"{settings.programs} has no {name}; build that target, or run tools/benchmark"
    for peer in settings.among(*PEERS):
        if peer.program and peer not in BOTH and not shutil.which(peer.program):
            return f"{peer.program} is not installed; run tools/benchmark, or choose other --peers"
    return None


def _interrupt(*_: object) -> None:
    # A second Ctrl-C must not cut the clean-up short. SIG_IGN would pass on to child processes.
    for ending in _ENDINGS:
        signal.signal(ending, lambda *_: None)
    raise KeyboardInterrupt


def _measure(name: str, settings: Settings) -> RowReport:
    row = RowReport(name, method_of(ROWS[name]))
    print(f"{name}: ", end="", file=sys.stderr, flush=True)
    start = time.monotonic()
    try:
        row.results = ROWS[name](settings)
        for result in row.results:
            judge_keeper(result)
    except (BenchError, OSError) as error:
        row.error = str(error)
    print(row.error or f"done in {time.monotonic() - start:.0f} s", file=sys.stderr)
    return row


def main() -> int:
    parser = _parser()
    args = parser.parse_intermixed_args()
    filesystems = (*(() if args.peers_only else (TIERFS,)), *args.peers)
    settings = Settings(args.bin.resolve(), args.scratch, filesystems, args.quick)
    if obstacle := _obstacle(settings, args.json):
        parser.exit(2, f"benchmark: {obstacle}\n")
    for ending in _ENDINGS:
        signal.signal(ending, _interrupt)
    report = Report(describe_machine(filesystems), settings.quick, filesystems)
    try:
        for name in args.rows or ROWS:
            report.rows.append(_measure(name, settings))
    except KeyboardInterrupt:
        print("interrupted", file=sys.stderr)
        return 130
    finally:
        print(report.as_markdown())
        if args.json:
            args.json.write_text(report.as_json(), encoding="utf-8")
    return 1 if any(row.error for row in report.rows) else 0


if __name__ == "__main__":
    sys.exit(main())
