"""A view's trials as a table, sorted and filtered, and one trial in full."""

import math
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from numbers import Real
from typing import Any

from foretune.errors import UnknownNameError
from foretune.messages import short
from foretune.records.trial import State, Trial
from foretune.study import results
from foretune.views.view import MAIN, View

EARLY = "ended early"
_MORE_METRICS = 4


@dataclass(frozen=True)
class Column:
    key: str  # unlike the name, no two columns share it
    name: str
    cell: Callable[[Trial], Any]
    text: Callable[[Any], str] = short


def columns(view: View) -> list[Column]:
    ledger, aims = view.ledger, [one.name for one in view.ledger.objectives]
    found = [Column("number", "#", lambda one: one.number)]
    found += [Column("run", "run", view.name_of)] if view.of_logs else []
    found.append(Column("state", "state", lambda one: one.state.value))
    found += [_objective(index, name) for index, name in enumerate(aims)]
    if view.of_logs:
        if any(not trial.values for trial in view.trials):
            found.append(Column("main", MAIN, lambda one: one.tags[MAIN]))
            found.append(Column("last", "its last value", lambda one: one.curve.last(one.tags[MAIN])))
    elif any(trial.forecast is not None for trial in view.trials):
        found.append(Column("forecast", "forecast", _forecast))
    found += map(_parameter, view.space.names)
    found += map(_metric, [name for name in view.metrics if name not in aims][:_MORE_METRICS])
    if view.runs:
        found.append(Column("step", "step", lambda one: one.curve.last_step))
    if view.compute:
        found.append(
            Column("saved", "steps saved", lambda one: max(results.steps_saved(ledger, one) or 0, 0) or None)
        )
    if any(trial.parent is not None for trial in view.trials):
        found.append(Column("parent", "parent", lambda one: one.parent))
    if not view.of_logs:
        found.append(Column("seconds", "seconds", lambda one: one.seconds, _seconds))
    return [*found, Column("reason", "reason", reason_of)]


def _objective(index: int, name: str) -> Column:
    def cell(trial: Trial) -> float | None:
        return trial.values[index] if trial.values else trial.curve.last(name)

    return Column(f"objective:{name}", name, cell)


def _parameter(name: str) -> Column:
    return Column(
        f"parameter:{name}", name, lambda one: _option(one.config[name]) if name in one.config else None
    )


def _option(value: Any) -> Any:
    """None is an option like any other, unlike a parameter that is inactive."""
    return "None" if value is None else value


def parameters_of(trial: Trial) -> dict[str, str]:
    return {name: short(_option(value)) for name, value in trial.config.items()}


def _metric(name: str) -> Column:
    return Column(f"metric:{name}", name, lambda trial: trial.curve.last(name))


def _seconds(seconds: float) -> str:
    return f"{seconds:.0f}" if seconds >= 100 else f"{seconds:.3g}"


def _forecast(trial: Trial) -> float | None:
    return None if trial.state in (State.COMPLETE, State.DIVERGED) else trial.forecast


def reason_of(trial: Trial) -> str | None:
    """A store from 0.2.0 says only that the budget ended a paused run; its last decision says why."""
    last = trial.decisions[-1] if trial.decisions else None
    if (
        trial.state is State.STOPPED
        and last
        and last.action == "pause"
        and last.reason not in (trial.reason or "")
    ):
        return f"{last.reason}; {trial.reason}"
    return trial.reason or ("outside the limits" if trial.violation else None)


def ended_early(trial: Trial) -> bool:
    return trial.state not in (State.RUNNING, State.COMPLETE)


def select(
    view: View, sort: str = "", descending: bool = False, state: str = "", text: str = ""
) -> list[Trial]:
    """With no `sort`: the running trials, then from the best down, then the others, the latest first."""
    found = {column.key: column for column in columns(view)}
    if sort and sort not in found:
        raise UnknownNameError(f"there is no column {sort!r} to sort by")
    trials = [one for one in view.trials if state in ("", one.state) or (state == EARLY and ended_early(one))]
    if words := text.casefold().split():
        lines = (" ".join(cells).casefold() for cells in rows(list(found.values()), trials))
        trials = [one for one, line in zip(trials, lines, strict=True) if all(w in line for w in words)]
    if not sort:
        ranks = {trial.number: rank for rank, trial in enumerate(view.ranked)}
        return sorted(
            trials,
            key=lambda one: (one.state is not State.RUNNING, ranks.get(one.number, math.inf), -one.number),
        )
    keys = {trial.number: _key(found[sort].cell(trial)) for trial in trials}
    filled = sorted(
        (one for one in trials if keys[one.number]), key=lambda one: keys[one.number], reverse=descending
    )
    return [*filled, *(one for one in trials if not keys[one.number])]


def _key(cell: Any) -> tuple[Any, ...]:
    """Numbers sort before text. An empty cell or NaN has no key, and comes last either way."""
    if cell is None or cell != cell:
        return ()
    return (0, cell) if isinstance(cell, Real) else (1, str(cell).casefold())


def rows(shown: Sequence[Column], trials: Sequence[Trial]) -> list[list[str]]:
    return [
        ["" if (cell := one.cell(trial)) is None else one.text(cell) for one in shown] for trial in trials
    ]


def detail(view: View, trial: Trial) -> dict[str, Any]:
    """Groups of named texts, the decisions, and any traceback."""
    curve, saved = trial.curve, results.steps_saved(view.ledger, trial) or 0
    facts: dict[str, Any] = dict(
        zip((one.name for one in view.ledger.objectives), trial.values, strict=False)
    )
    facts |= {name: curve.last(name) for name in view.metrics_of(curve)[:12] if name not in facts}
    about: dict[str, Any] = {"step": curve.last_step or None, "planned steps": curve.horizon}
    if not view.of_logs:
        spread = f" \N{PLUS-MINUS SIGN} {trial.forecast_spread:.2g}" if trial.forecast_spread else ""
        about |= {
            "steps redone" if saved < 0 else "steps saved": abs(saved) or None,
            "stopper's forecast": None if trial.forecast is None else short(trial.forecast) + spread,
            "parent": None if trial.parent is None else f"trial {trial.parent} at step {trial.branched_at}",
            "seconds": trial.seconds and _seconds(trial.seconds),
            "seed": trial.seed,
            "origin": trial.origin,
        }
    groups = {
        "Parameters": parameters_of(trial),
        "Latest values": facts,
        "Run": about,
        "Tags": {} if view.of_logs else trial.tags,
    }
    return {
        "name": view.name_of(trial),
        "state": trial.state.value,
        "reason": reason_of(trial),
        "groups": {
            title: [[str(name), short(cell)] for name, cell in group.items() if cell is not None]
            for title, group in groups.items()
        },
        "decisions": [[short(one.step), one.action, one.reason] for one in trial.decisions[-200:]],
        "traceback": trial.traceback,
    }
