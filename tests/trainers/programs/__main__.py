"""Runs one of the programs as a command."""

import argparse
import importlib
from pathlib import Path

from tests.trainers.progress import Progress

parser = argparse.ArgumentParser()
parser.add_argument("name")
parser.add_argument("folder", type=Path)
parser.add_argument("steps", type=int)
parser.add_argument("log", type=Path)
parser.add_argument("--write-back", type=Path, nargs="*", default=())
parser.add_argument("--seconds-per-step", type=float, default=0)
given = parser.parse_args()
progress = Progress(given.log, given.seconds_per_step, given.write_back)
importlib.import_module(f"{__package__}.{given.name}").main(given.folder, given.steps, progress)
