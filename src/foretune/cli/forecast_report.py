"""The answers of `foretune forecast` in words and tables, for the terminal or a page."""

import math
import shutil
import sys
import textwrap
from collections.abc import Iterator, Sequence
from pathlib import Path

from foretune.cli.forecast_answers import Answers
from foretune.cli.output import format_table
from foretune.forecasting.answers.comparison import CLEAR
from foretune.forecasting.answers.future import Future
from foretune.messages import printable
from foretune.plots import terminal
from foretune.plots.forecast import draw, save
from foretune.plots.page import Heading, Table


def print_report(futures: Sequence[Future], results: Sequence[Answers], notes: Sequence[str]) -> None:
    marks = terminal.UNICODE if terminal.is_unicode(sys.stdout) else terminal.ASCII
    width = min(shutil.get_terminal_size().columns, 100)

    def paragraph(text: str) -> str:
        """A terminal would break lines inside words. In a pipe each stays whole, to be searched."""
        text = printable(text)
        return (
            textwrap.fill(text, width, subsequent_indent="  ", break_on_hyphens=False) if on_screen else text
        )

    on_screen, lines = sys.stdout.isatty(), []
    for future, result in zip(futures, results, strict=True):
        lines += [printable(headline(result)), ""]
        if len(future.question.seen[0]):
            lines += [terminal.draw(future.fan(result["level"]), width, marks=marks), ""]
        for part in as_parts(result):
            if isinstance(part, Table):
                lines.append(format_table(part.header, part.rows))
            else:
                lines += ["", paragraph(part.text)] if isinstance(part, Heading) else [paragraph(part)]
        lines.append("")
    lines += [paragraph(f"Note on the log: {note}.") for note in notes]
    print("\n".join(lines).rstrip(), flush=True)


def save_report(path: Path, futures: Sequence[Future], results: Sequence[Answers]) -> None:
    figure = draw([future.fan(results[0]["level"]) for future in futures])
    text = [part for result in results for part in (Heading(headline(result)), *as_parts(result))]
    save(figure, path, f"Forecast of {futures[0].question.curve.name}", text)


def headline(answers: Answers) -> str:
    if answers["diverged_at"] is not None:
        return str(answers["metric"])
    return f"{answers['metric']} at step {_step(answers['until'])}"


def as_parts(answers: Answers) -> Iterator[Heading | Table | str]:
    """The same parts serve the terminal and the HTML page."""
    if answers["diverged_at"] is not None:
        best = answers["best"]["median"]
        yield f"The run has already diverged, at step {_step(answers['diverged_at'])}." + (
            f" Its best value was {best:.5g}." if math.isfinite(best) else ""
        )
        return
    if answers["blown_up_at"] is not None:
        yield f"The run has diverged: its loss has been huge since step {_step(answers['blown_up_at'])}."
    elif answers["too_early"]:
        yield f"Too early to tell: {answers['too_early']}. Take these figures as a rough guide."
    digits, interval = _digits(answers["final"]), f"{100 * answers['level']:g}% interval"
    latest = answers["latest"]
    rows = [
        [f"now, at step {_step(latest['step'])}", f"{latest['value']:#.{digits}g}", ""],
        [f"final, at step {_step(answers['until'])}", *_estimate(answers["final"], f"#.{digits}g")],
        [
            f"best ({'highest' if answers['maximize'] else 'lowest'})",
            *_estimate(answers["best"], f"#.{digits}g"),
        ],
    ]
    yield Table(["", "median", interval], rows)
    yield f"Chance of diverging: {_chance(answers['chance_of_diverging'])}."
    if answers["target"]:
        yield _about_target(answers["target"], interval)
    if answers["comparison"]:
        yield from _about_schedules(answers["comparison"], digits, interval)
    if answers["backtest"]:
        yield Heading(
            f"Back-test: step {_step(answers['backtest'][0]['to'])}, forecast from earlier in this log"
        )
        rows = [
            [
                _step(test["from"]),
                *_estimate(test, f"#.{digits}g"),
                f"{test['actual']:#.{digits}g}",
                "inside" if test["covered"] else "outside",
            ]
            for test in answers["backtest"]
        ]
        yield Table(["from step", "median", interval, "actual", ""], rows)
    if answers["assumptions"]:
        yield Heading("Assumed")
        yield from answers["assumptions"]


def _about_target(target: Answers, interval: str) -> str:
    step = {name: _step(round(at) if at > 100 else at) for name, at in target["step"].items()}
    if target["already"]:
        return f"Target {target['value']:g}: already reached, at step {step['median']}."
    when = f", near step {step['median']} if so ({interval} {step['low']} to {step['high']})"
    when = when if target["chance"] >= 0.01 else ""
    return f"Chance of reaching {target['value']:g}: {_chance(target['chance'])}{when}."


def _about_schedules(comparison: Answers, digits: int, interval: str) -> Iterator[Heading | Table | str]:
    yield Heading("What if")
    rows: list[list[str]] = []
    for row in comparison["schedules"]:
        change = [*_estimate(row["difference"], "+.2g"), _chance(row["chance_better"])]
        if row["difference"]["low"] == row["difference"]["high"] == 0:
            change = ["none" if rows else "", "", ""]
        rows.append([row["name"], f"{row['final']:#.{digits}g}", *change])
    yield Table(["schedule", "final", "change", interval, "chance it is better"], rows)
    keep, _, later, *_ = (row["description"] for row in comparison["schedules"])
    yield f"Keep: {keep}. Decay later: {later}."
    earliest, latest = map(_step, comparison["good_decay_starts"])
    spread = f"; from {earliest} to {latest} is about as good" if earliest != latest else ""
    yield f"Best moment to start a linear decay: step {_step(comparison['best_decay_start'])}{spread}."
    if max(decay["chance_better"] for decay in comparison["decays"]) < CLEAR:
        yield "No such decay is clearly better than keep."


def _digits(estimate: Answers) -> int:
    """Enough to tell the ends of the interval apart."""
    width, size = estimate["high"] - estimate["low"], abs(estimate["median"])
    return min(max(math.ceil(math.log10(size / width)) + 2, 4), 9) if 0 < width < size < math.inf else 4


def _estimate(estimate: Answers, style: str) -> list[str]:
    if not math.isfinite(estimate["median"]):
        return ["diverges", ""]
    return [f"{estimate['median']:{style}}", f"{estimate['low']:{style}} to {estimate['high']:{style}}"]


def _chance(chance: float) -> str:
    """Samples cannot show that a thing is certain."""
    return "under 1%" if chance < 0.01 else "over 99%" if chance > 0.99 else f"{chance:.0%}"


def _step(step: float) -> str:
    return f"{step:,.10g}"
