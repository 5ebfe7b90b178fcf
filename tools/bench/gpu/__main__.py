"""Measures tierfs.save and its peers against the GPU targets, on a mount of its own.

It needs 64 GiB of RAM, transformers, accelerate and lightning. A missed target shows in the table
only.
"""

import argparse
import json
import sys
import tempfile
import warnings
from dataclasses import asdict
from pathlib import Path

import torch

import tierfs

from ..filesystems import mount_tierfs
from ..report import describe_machine, method_of, table
from ..results import Result
from ..rig import ROOT
from ..scratch import new_folder, scratch_folder
from . import unmodified
from .nodes import one_rank
from .saving import blocked, large, load, medium
from .timing import Places
from .training import training

ROWS = {
    "large": large,
    "medium": medium,
    "blocked": blocked,
    "training": training,
    "load": load,
    "hugging_face": unmodified.hugging_face,
    "keeping_all": unmodified.keeping_all,
    "lightning": unmodified.lightning,
    "dcp": unmodified.dcp,
    "resume": unmodified.resume,
    "one_rank": one_rank,
}
_OPTIONS = "flush=never,idle=never,ram=48G"


def _markdown(results: dict[str, Result]) -> str:
    lines = [
        *table(results.items()),
        "",
        f"{torch.cuda.get_device_name()}, PyTorch {torch.__version__}, {describe_machine([])}.",
    ]
    for name, result in results.items():
        lines.append(f"- `{name}`: {method_of(ROWS[name])} {result.note}".rstrip())
    return "\n".join(lines)


def _measure(name: str, programs: Path, scratch: Path) -> Result:
    with (
        scratch_folder(scratch) as root,
        tempfile.TemporaryDirectory(dir="/dev/shm") as tmpfs,
        mount_tierfs(programs, new_folder(root, name), options=_OPTIONS) as mount,
    ):
        result = ROWS[name](Places(mount.path, Path(tmpfs), programs))
        tierfs.flush(mount.path)  # The daemon checks the CRCs.
        tierfs.release()
    torch.cuda.empty_cache()
    return result


def main() -> None:
    parser = argparse.ArgumentParser(prog="python3 -m tools.bench.gpu", description=__doc__)
    add = parser.add_argument
    add("rows", nargs="*", metavar="ROW", help=f"{', '.join(ROWS)} (default: all)")
    add("--json", type=Path, metavar="FILE", help="also write the results, with every sample")
    add(
        "--bin",
        type=Path,
        default=ROOT / "build/bin",
        metavar="DIR",
        help="where mount.tierfs and tierfs are",
    )
    add(
        "--scratch",
        type=Path,
        default=Path("/var/tmp"),
        metavar="DIR",
        help="a folder on a disk, with 10 GB free",
    )
    args = parser.parse_args()
    if unknown := set(args.rows) - ROWS.keys():
        parser.error(f"no row {min(unknown)!r}; choose from {', '.join(ROWS)}")
    if not torch.cuda.is_available():
        parser.error("PyTorch sees no GPU")
    warnings.simplefilter("error", tierfs.SlowPathWarning)

    results = {}
    try:
        for name in args.rows or ROWS:
            results[name] = _measure(name, args.bin.resolve(), args.scratch)
            print(f"{name}: {results[name].figures}", file=sys.stderr)
    finally:
        print(_markdown(results))
        if args.json:
            args.json.write_text(json.dumps({name: asdict(row) for name, row in results.items()}))


if __name__ == "__main__":
    main()
