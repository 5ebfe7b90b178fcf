"""Checks that each folder of the engine includes only itself and the folders beneath it."""

import re
import sys
from collections.abc import Iterator
from pathlib import Path

# Lowest first. The files directly in tiering/ come last, and may include any.
LAYERS = (
    *("base", "formats", "disk", "volumes"),
    "store",
    "policy",
    *("tree", "journal", "model"),
    "flush",
    *("ops", "direct", "recovery"),
    "past",
    *("cold", "mirror"),
    "",
)


def folder_of(path: Path) -> str:
    """The folder of a path that begins with tiering/."""
    return path.parts[1] if len(path.parts) > 2 else ""


def faults_in(root: Path) -> Iterator[str]:
    for file in sorted((root / "tiering").rglob("*")):
        if file.suffix not in {".h", ".cc"}:
            continue
        path = file.relative_to(root)
        if folder_of(path) not in LAYERS:
            yield f"{path}: its folder has no place among the layers in tools/layers.py"
            continue
        allowed = LAYERS[: LAYERS.index(folder_of(path)) + 1]
        for name in re.findall(r'^\s*#\s*include\s*"(.+)"', file.read_text(), re.MULTILINE):
            if not name.startswith("tiering/") or folder_of(Path(name)) not in allowed:
                yield f"{path}: {name} is not in its own layer or one beneath it"


if __name__ == "__main__":
    sys.exit("\n".join(faults_in(Path(sys.argv[1]))) or None)
