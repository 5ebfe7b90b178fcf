"""Figures, and whether they meet their targets. None stands for "a needed side was not run"."""

from collections.abc import Mapping
from dataclasses import dataclass, field
from statistics import median

from .filesystems import FUSE_PEERS, NO_KEEPER, TIERFS

Samples = dict[str, list[float]]


@dataclass(frozen=True)
class Check:
    ratio: float | None
    against: str
    target: str
    met: bool | None


@dataclass(frozen=True)
class Result:
    work: str
    unit: str
    figures: dict[str, float]
    checks: list[Check]
    samples: Samples = field(default_factory=dict)
    note: str = ""


def medians(samples: Mapping[str, list[float]]) -> dict[str, float]:
    return {name: median(values) for name, values in samples.items()}


def times(samples: Mapping[str, list[float]], factor: float) -> Samples:
    return {name: [value * factor for value in values] for name, values in samples.items()}


def _ratio(figures: Mapping[str, float], baseline: float | None) -> float | None:
    return figures[TIERFS.name] / baseline if TIERFS.name in figures and baseline else None


def at_most(limit: float, figures: Mapping[str, float], baseline: float | None, name: str) -> Check:
    ratio = _ratio(figures, baseline)
    return Check(ratio, name, f"≤ {limit:g}", None if ratio is None else ratio <= limit)


def under(limit: float, figures: Mapping[str, float], baseline: float | None, name: str) -> Check:
    ratio = _ratio(figures, baseline)
    return Check(ratio, name, f"< {limit:g}", None if ratio is None else ratio < limit)


def at_least(
    limit: float, figures: Mapping[str, float], baseline: float | None, name: str
) -> Check:
    ratio = _ratio(figures, baseline)
    return Check(ratio, name, f"≥ {limit:g}", None if ratio is None else ratio >= limit)


def times_less(limit: float, figures: Mapping[str, float], baseline: float, wording: str) -> Check:
    """The ratio is the other way up: the baseline over tierfs's figure, which must be there."""
    ratio = baseline / figures[TIERFS.name]
    return Check(ratio, wording, f"≥ {limit:g}", ratio >= limit)


def ahead_of_fuse_peers(figures: Mapping[str, float]) -> Check:
    ran = [peer.name for peer in FUSE_PEERS if peer.name in figures]
    best = min(ran, key=lambda name: figures[name], default="the best FUSE peer")
    return under(1, figures, figures.get(best), best)


def judge_keeper(result: Result) -> None:
    """Adds what the keeper costs, if tierfs has also run without one."""
    if baseline := result.figures.get(NO_KEEPER.name):
        judge, limit = (at_least, 0.95) if result.unit == "MB/s" else (at_most, 1.05)
        result.checks.append(judge(limit, result.figures, baseline, NO_KEEPER.name))


def is_zero(figures: Mapping[str, float]) -> Check:
    figure = figures.get(TIERFS.name)
    return Check(None, "", "0", None if figure is None else figure == 0)
