"""A run's results, as Markdown and as JSON."""

import json
import os
import platform
from collections.abc import Callable, Iterable, Sequence
from dataclasses import asdict, dataclass, field

from . import disk
from .commands import run
from .filesystems import TIERFS, Peer
from .results import Check, Result

_VERDICTS = {True: "", False: " **missed**", None: " not judged"}
_VERSION_FLAGS = {"mergerfs": "--version", "rclone": "version"}


@dataclass
class RowReport:
    name: str
    method: str
    results: list[Result] = field(default_factory=list)
    error: str = ""


@dataclass
class Report:
    machine: str
    quick: bool
    filesystems: Sequence[Peer]
    rows: list[RowReport] = field(default_factory=list)

    def as_json(self) -> str:
        return json.dumps(asdict(self), indent=2, ensure_ascii=False) + "\n"

    def as_markdown(self) -> str:
        lines = [*table((row.name, result) for row in self.rows for result in row.results), ""]
        if self.quick:
            lines += ["A quick run, at a tenth of the sizes: the targets are for full size.", ""]
        lines += [f"{self.machine}. Times are medians of interleaved repeats. {disk.METHOD}", ""]
        lines += [f"- {peer.describe()}" for peer in self.filesystems if peer.program]
        for row in self.rows:
            notes = "".join(f" Measured: {result.note}." for result in row.results if result.note)
            failure = f" **Failed:** {row.error}" if row.error else ""
            lines.append(f"- `{row.name}`: {row.method}{notes}{failure}")
        return "\n".join(lines)


def method_of(row: Callable[..., object]) -> str:
    """A row's docstring, on one line."""
    return " ".join((row.__doc__ or "").split())


def _figure(value: float | None) -> str:
    if value is None:
        return ""
    return f"{value:,.0f}" if value >= 100 else f"{value:.3g}"


def _judgement(check: Check) -> str:
    ratio = check.ratio
    found = "" if ratio is None else f"{ratio:.{3 if 1 <= ratio < 1.1 else 2}f}× {check.against} "
    return f"{found}({check.target.replace(' ', '')}){_VERDICTS[check.met]}"


def table(results: Iterable[tuple[str, Result]]) -> list[str]:
    """In Markdown, with a line for each result and the name of its row."""
    lines = [["Row", "Work", "tierfs", "Others", "Ratio (target)"], ["---"] * 5]
    for row, result in results:
        others = dict(result.figures)
        own = _figure(others.pop(TIERFS.name, None))
        figures = "; ".join(f"{name} {_figure(value)}" for name, value in others.items())
        checks = "; ".join(map(_judgement, result.checks))
        lines.append([row, f"{result.work} ({result.unit})", own, figures, checks])
    return [f"| {' | '.join(cells)} |" for cells in lines]


def describe_machine(filesystems: Iterable[Peer]) -> str:
    ram = os.sysconf("SC_PHYS_PAGES") * os.sysconf("SC_PAGE_SIZE")
    parts = [
        f"{len(os.sched_getaffinity(0))} cores ({platform.machine()})",
        f"{ram / 2**30:.0f} GiB of RAM",
        f"Linux {platform.release()}",
    ]
    programs = {peer.program for peer in filesystems}
    parts += [
        run(program, flag).partition("\n")[0].replace(" version:", "")
        for program, flag in _VERSION_FLAGS.items()
        if program in programs
    ]
    return ", ".join(parts)
