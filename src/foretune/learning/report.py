"""The report of a search: its figures as plain data, and a page with the picture."""

from collections.abc import Mapping, Sequence
from dataclasses import asdict, dataclass
from pathlib import Path
from typing import Any

import numpy as np
from scipy import stats

from foretune.learning.picture import picture_of
from foretune.learning.recipes import Learned
from foretune.learning.rounds import median_final
from foretune.plots.learning import draw
from foretune.plots.page import Heading, Table, write_page
from foretune.records.trial import State, Trial


@dataclass(frozen=True)
class Comparison:
    """Runs of several schedules on the same seeds."""

    trials: Mapping[str, Sequence[Trial]]
    metric: str
    fresh: bool  # False if these runs picked the answer, which flatters it


def summarise(learned: Learned, comparison: Comparison) -> dict[str, Any]:
    """What `--json` prints."""
    finals = {
        name: [_final(trial, comparison.metric) for trial in trials]
        for name, trials in comparison.trials.items()
    }
    scores = {
        name: _estimate(values)
        | {"gain_of_the_answer": _estimate(np.subtract(finals[learned.picked], values))}
        for name, values in finals.items()
    }
    objective = learned.policy.objective
    rounds = [
        asdict(one) | {"real": median_final(one.real, objective) if one.real else None}
        for one in learned.rounds
    ]
    return {
        "objective": asdict(objective),
        "picked": learned.picked,
        "reasons": list(learned.reasons),
        "config": learned.config,
        "metric": comparison.metric,
        "fresh_runs": comparison.fresh,
        "scores": scores,
        "rounds": rounds,
        "runs": sum(learned.spent.values()),
        "runs_by_stage": learned.spent,
        "store": learned.store,
    }


def _final(trial: Trial, metric: str) -> float:
    value = trial.curve.last(metric) if trial.state is State.COMPLETE else None
    return np.nan if value is None else value


def _estimate(values: Any) -> dict[str, Any]:
    """The mean of the sound runs, and Student's 90% interval for it. The lucky half or less gives none."""
    sound = np.asarray(values)[np.isfinite(values)]
    mean, interval = float(sound.mean()) if 2 * len(sound) > len(values) else None, None
    if mean is not None and len(sound) > 1:
        reach = float(stats.t.ppf(0.95, len(sound) - 1) * sound.std(ddof=1) / np.sqrt(len(sound)))
        interval = [mean - reach, mean + reach]
    return {"mean": mean, "interval": interval, "runs": len(values), "diverged": len(values) - len(sound)}


def score_table(summary: Mapping[str, Any]) -> Table:
    def text(estimate: Mapping[str, Any], form: str, unit: str) -> str:
        if estimate["mean"] is None:
            return "-"
        ends = "" if not estimate["interval"] else " ({:{f}} to {:{f}})".format(*estimate["interval"], f=form)
        sound = (
            f", of the {estimate['runs'] - estimate['diverged']} sound {unit}" if estimate["diverged"] else ""
        )
        return f"{estimate['mean']:{form}}{ends}{sound}"

    rows = [
        (
            name,
            text(score, "#.4g", "runs"),
            "(the answer)"
            if name == summary["picked"]
            else text(score["gain_of_the_answer"], "+#.2g", "pairs"),
            f"{score['runs']}" + (f" ({score['diverged']} diverged or failed)" if score["diverged"] else ""),
        )
        for name, score in summary["scores"].items()
    ]
    return Table(("schedule", f"{summary['metric']} (90% interval)", "the answer minus this", "runs"), rows)


def headline(summary: Mapping[str, Any]) -> list[str]:
    config = ", ".join(
        f"{k}={v:.3g}" if isinstance(v, float) else f"{k}={v!r}" for k, v in summary["config"].items()
    )
    source = (
        "The scores come from fresh runs on paired seeds, which played no part in the choice."
        if summary["fresh_runs"]
        else "No fresh runs were made. Any scores come from the runs that picked the answer, and flatter it."
    )
    return [
        f"The answer is the {summary['picked']}, after {summary['runs']} real runs.",
        f"It starts from {config}.",
        *summary["reasons"],
        source,
    ]


def _cell(number: float | None) -> str:
    return "-" if number is None else "diverged" if np.isinf(number) else f"{number:.4g}"


def write_report(folder: Path, title: str, learned: Learned, comparison: Comparison) -> dict[str, Any]:
    """Write report.html, which needs no other file, and its picture as report.png. Returns the summary."""
    summary = summarise(learned, comparison)
    figure = draw(picture_of(learned, comparison.trials, summary))
    figure.savefig(folder / "report.png")
    rounds = [
        [number, one["runs"], *map(_cell, cells)]
        for number, one in enumerate(summary["rounds"], 1)
        for cells in [(one["simulated"], one["real"], *one["statistics"].values())]
    ]
    columns = (
        "round",
        "runs seen",
        "simulated",
        "real",
        "KL",
        "clip fraction",
        "explained variance",
        "entropy",
    )
    write_page(
        folder / "report.html",
        title,
        [
            *headline(summary),
            score_table(summary),
            figure,
            Heading("Rounds"),
            f"Each policy's median final {learned.policy.objective.name}, with runs that diverged or failed "
            "ranked last, and its last PPO batch.",
            Table(columns, rounds),
            Heading("Real runs spent"),
            Table(("stage", "runs"), list(learned.spent.items())),
        ],
    )
    return summary
