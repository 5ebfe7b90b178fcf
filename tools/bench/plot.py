"""Draws the README's headline figures, as SVG, from the benchmarks' results."""

import argparse
import json
import sys
from pathlib import Path
from typing import Any, NamedTuple
from xml.etree import ElementTree

_NAMES = {"ext4": "Bare disk", "tmpfs": "RAM disk", "tierfs": "tierfs"}
_COLUMN, _ROW, _LABEL, _BAR, _LINE = 420, 104, 84, 250, 22


class Panel(NamedTuple):
    title: str
    unit: str
    bars: dict[str, float]


def _panels(main: dict[str, Any], gpu: dict[str, Any]) -> list[Panel]:
    first = {row["name"]: row["results"][0] for row in main["rows"] if row["results"]}

    def peers(result: dict[str, Any], scale: float = 1) -> dict[str, float]:
        figures = result["figures"]
        return {label: figures[name] * scale for name, label in _NAMES.items() if name in figures}

    flushed = first["run"]["figures"]["tierfs"] / 1e9
    written = flushed * first["run"]["checks"][0]["ratio"]
    return [
        Panel(
            "Bytes to the disk in 1,100 saves of 36 MB",
            "GB",
            {"Written": written, "tierfs": flushed},
        ),
        Panel(
            "Hugging Face Trainer's stall, 4 GiB from a GPU",
            "s",
            peers(gpu["hugging_face"], 1e-3),
        ),
        Panel("A run of 30 saves of 364 MB, on a hard disk", "s", peers(first["hdd"])),
        Panel("One save of 364 MB, in 8 KiB writes", "s", peers(first["small"], 1e-3)),
    ]


def draw(panels: list[Panel]) -> str:
    width, height = 2 * _COLUMN, (len(panels) + 1) // 2 * _ROW + 8
    svg = ElementTree.Element(
        "svg", xmlns="http://www.w3.org/2000/svg", viewBox=f"0 0 {width} {height}", width=str(width)
    )
    svg.attrib |= {"font-family": "sans-serif", "font-size": "13", "fill": "#222"}

    def add(tag: str, text: str = "", **attributes: float | str) -> None:
        values = {name.replace("_", "-"): str(value) for name, value in attributes.items()}
        ElementTree.SubElement(svg, tag, values).text = text

    add("rect", width=width, height=height, fill="white")
    for index, panel in enumerate(panels):
        x, y = index % 2 * _COLUMN + 12, index // 2 * _ROW + 24
        add("text", panel.title, x=x, y=y, font_weight="bold")
        for label, value in panel.bars.items():
            y += _LINE
            length = round(_BAR * value / max(panel.bars.values()), 1)
            colour = "#1a7f5a" if label == "tierfs" else "#a8b0b8"
            add("text", label, x=x, y=y)
            add("rect", x=x + _LABEL, y=y - 13, width=length, height=17, fill=colour)
            add("text", f"{value:.3g} {panel.unit}", x=round(x + _LABEL + length + 6), y=y)
    ElementTree.indent(svg)
    return ElementTree.tostring(svg, encoding="unicode") + "\n"


def main() -> None:
    parser = argparse.ArgumentParser(prog="python3 -m tools.bench.plot", description=__doc__)
    parser.add_argument("main", type=Path, help="from `tools/benchmark --json`")
    parser.add_argument("gpu", type=Path, help="from `python3 -m tools.bench.gpu --json`")
    args = parser.parse_args()
    try:
        panels = _panels(json.loads(args.main.read_bytes()), json.loads(args.gpu.read_bytes()))
    except KeyError as missing:
        parser.error(f"the results lack {missing}; the plot needs run, hdd, small and hugging_face")
    except (OSError, ValueError) as error:
        parser.error(str(error))
    sys.stdout.write(draw(panels))


if __name__ == "__main__":
    main()
