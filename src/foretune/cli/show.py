"""`foretune show`: what a stored study has found."""

from collections import Counter
from typing import TYPE_CHECKING, Annotated, Any

import typer

from foretune.cli.output import format_table, print_json
from foretune.messages import printable, short

if TYPE_CHECKING:
    from foretune.records.trial import Trial
    from foretune.store.ledger import Ledger

Store = Annotated[str, typer.Argument(help="A store's file, or a PostgreSQL URL.", show_default=False)]
Source = Annotated[
    str,
    typer.Argument(
        help="A store's file, a PostgreSQL URL, a folder of logs, or one log.", show_default=False
    ),
]
Name = Annotated[str | None, typer.Option(help="The study, where the store has several.")]


def show(
    store: Store,
    name: Name = None,
    top: Annotated[int, typer.Option(min=0, help="How many trials to list, from the best down.")] = 10,
    trial: Annotated[
        int | None, typer.Option(help="Show this trial in full: decisions, any traceback.")
    ] = None,
    importance: Annotated[
        bool, typer.Option("--importance", help="Add how much each parameter matters.")
    ] = False,
    json: Annotated[bool, typer.Option("--json", help="Print JSON.")] = False,
) -> None:
    """Show a study's best trials, and how the others ended.

    Example: foretune show runs.db --top 5 --importance
    """
    from foretune.store.reading import read_study

    ledger = read_study(store, name)
    if trial is not None:
        _show_trial(ledger, trial, json)
        return
    summary = summarize(ledger, top, importance)
    if json:
        print_json(summary)
    else:
        print("\n\n".join(paragraphs(summary)))


def _show_trial(ledger: "Ledger", number: int, json: bool) -> None:
    from foretune.study.results import as_data

    trial = ledger.trial(number)
    data, traceback = as_data(ledger, trial), trial.traceback
    if json:
        print_json(data | {"traceback": traceback})
        return
    decisions = data.pop("decisions")
    rows = [(key, _pairs(cell) if isinstance(cell, dict) else cell) for key, cell in data.items()]
    print(format_table(("trial", str(number)), [row for row in rows[1:] if row[1] not in (None, "")]))
    if decisions:
        header = ("step", "action", "forecast", "spread", "reason")
        cells = ([short(one[name]) for name in header] for one in decisions)
        print("", format_table(header, cells), sep="\n")
    if traceback:
        print("", *map(printable, traceback.splitlines()), sep="\n")


def summarize(ledger: "Ledger", top: int, with_importance: bool) -> dict[str, Any]:
    from foretune.space import Space
    from foretune.study import results

    def listed(trials: "list[Trial]") -> list[dict[str, Any]]:
        return [results.as_data(ledger, trial) for trial in trials]

    winners = results.ranked(ledger)
    numbers = {trial.number for trial in winners}
    others = [
        trial for trial in reversed(ledger.trials) if trial.number not in numbers and trial.origin != "rerun"
    ]
    summary = {
        "objectives": {one.name: "maximize" if one.maximize else "minimize" for one in ledger.objectives},
        "steps": ledger.settings["steps"],
        "trials": len(ledger.trials),
        "states": dict(Counter(trial.state.value for trial in ledger.trials)),
        "compute": results.compute(ledger),
        "best": listed(winners[:1])[0] if winners else None,
        "top": listed([*winners, *others][:top]),
        "front": listed(results.front(ledger)) if len(ledger.objectives) > 1 else None,
        "reruns": [
            {
                "trial": one.trial.number,
                "mean": one.mean,
                "std": one.std,
                "seeds": len(one.values),
                "lost": one.lost,
            }
            for one in results.reruns(ledger)
        ],
    }
    if with_importance:
        from foretune.study.importance import importance

        space = Space.from_json(ledger.settings["space"])
        summary["importance"] = importance(space, ledger.trials, 0, ledger.objectives[0].sign)
    return summary


def paragraphs(summary: dict[str, Any]) -> list[str]:
    aims = " and ".join(f"{direction} {name}" for name, direction in summary["objectives"].items())
    states = ", ".join(f"{count} {state}" for state, count in summary["states"].items())
    length = f", in runs of {summary['steps']} steps" if summary["steps"] else ""
    parts = [printable(f"{summary['trials']} trials to {aims}{length}" + (f": {states}" if states else ""))]
    if compute := summary["compute"]:
        saved = f", and saved {compute['saved']:.2f} by not running every trial in full" * (
            compute["saved"] > 0.005
        )
        parts.append(f"Compute: used {compute['used']:.2f} full runs{saved}")
    if best := summary["best"]:
        parts.append(printable(f"Best: trial {best['number']}, {_pairs(best['values'])}, {best['config']}"))
    else:
        parts.append("No trial is complete and within the limits, so there is no best yet.")
    if summary["front"]:
        parts.append(f"Pareto front:\n{_trials(summary['front'])}")
    if summary["top"]:
        parts.append(_trials(summary["top"]))
    if reruns := summary["reruns"]:
        rows = ([short(cell) for cell in one.values()] for one in reruns)
        parts.append(f"On fresh seeds:\n{format_table(list(reruns[0]), rows)}")
    if shares := summary.get("importance"):
        parts.append(format_table(("parameter", "importance"), ((k, f"{v:.0%}") for k, v in shares.items())))
    return parts


def _trials(trials: list[dict[str, Any]]) -> str:
    objectives, parameters = (
        list(dict.fromkeys(name for trial in trials for name in trial[part])) for part in ("values", "config")
    )
    notes = [name for name in ("forecast", "parent") if any(_note(trial, name) for trial in trials)]
    rows = [
        [
            trial["number"],
            trial["state"],
            *(short(trial["values"].get(name)) for name in objectives),
            *(short(trial["config"].get(name, ""), "None") for name in parameters),
            *(_note(trial, name) for name in notes),
            trial["reason"] or ("outside the limits" if trial["violation"] else ""),
        ]
        for trial in trials
    ]
    note = "reason" if any(row[-1] for row in rows) else ""
    return format_table(["trial", "state", *objectives, *parameters, *notes, note], rows)


def _note(trial: dict[str, Any], name: str) -> str:
    if name == "parent":
        return "" if trial["parent"] is None else f"{trial['parent']} at step {trial['branched_at']}"
    if trial["forecast"] is None or trial["state"] == "complete":
        return ""
    spread = trial["forecast_spread"]
    return short(trial["forecast"]) + ("" if spread is None else f" +- {spread:.2g}")


def _pairs(named: dict[str, Any]) -> str:
    return ", ".join(f"{name}={value!r}" for name, value in named.items())
