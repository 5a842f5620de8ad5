"""From searches to tables, verdicts on the lecture's claims, and a figure."""

from dataclasses import dataclass
from pathlib import Path

import numpy as np

from benchmarks.estimates import bootstrap
from benchmarks.harness import table
from foretune.plots.style import COLOURS, new_figure, tidy

_CLOCK, _VALIDATION, _TEST = range(3)


@dataclass(frozen=True)
class Comparison:
    title: str
    loss: str  # its name
    guess: float  # the loss before the first result
    trials: int
    seconds: float  # how far every search's clock has run; 0 where time is not compared
    searches: dict[str, list[dict]]  # for each method, what `simulate` gave for each seed

    def picked(self, method: str, moments, against: str = "trials", column: int = _TEST) -> np.ndarray:
        """As (seeds, moments), the loss in percent of the trial with the best validation loss so far."""
        curves = []
        for search in self.searches[method]:
            results = np.array(search["results"])
            counts = moments if against == "trials" else results[:, _CLOCK].searchsorted(moments, "right")
            curves.append(
                [results[results[:n, _VALIDATION].argmin(), column] if n else self.guess for n in counts]
            )
        return 100 * np.array(curves)

    def score(self, method: str, against: str, column: int) -> np.ndarray:
        """For each seed, the loss averaged over the last three quarters of the trials or the time."""
        if against == "trials":
            moments = np.arange(self.trials // 4, self.trials) + 1
        else:
            moments = np.linspace(self.seconds / 4, self.seconds, 61)
        return self.picked(method, moments, against, column).mean(axis=1)


@dataclass(frozen=True)
class Claim:
    text: str
    winner: str
    loser: str
    against: str = "trials"  # or "time"


def verdict(differences: np.ndarray) -> str:
    """On a claim that the paired differences are below zero."""
    _, low, high = bootstrap(differences)
    return "held" if high < 0 else "reversed" if low > 0 else "not shown"


def _spread(losses: np.ndarray) -> str:
    return f"{bootstrap(losses.ravel()):.2f}, worst {losses.max():.1f}"


def results_table(comparison: Comparison) -> str:
    trials, seconds = comparison.trials, comparison.seconds
    rows = []
    for method, searches in comparison.searches.items():
        validation = comparison.picked(method, [trials], column=_VALIDATION)
        row = {
            "Method": method,
            f"Validation, {trials} trials": f"{validation.mean():.2f}",
            f"Test, {trials} trials": _spread(comparison.picked(method, [trials])),
            "Seconds taken": f"{np.mean([search['results'][trials - 1][_CLOCK] for search in searches]):.2f}",
        }
        if seconds:
            row[f"Test, {seconds:.2g} s"] = _spread(comparison.picked(method, [seconds], "time"))
        rows.append(
            row | {"ms a proposal": f"{1000 * np.mean([search['proposal'] for search in searches]):.1f}"}
        )
    caption = f"**{comparison.title}**: {comparison.loss} in percent, {len(searches)} seeds."
    return f"{caption}\n\n{table(list(rows[0]), (row.values() for row in rows))}"


def claims_table(comparison: Comparison, claims: list[Claim]) -> str:
    rows = []
    for claim in claims:
        test, validation = (
            comparison.score(claim.winner, claim.against, column)
            - comparison.score(claim.loser, claim.against, column)
            for column in (_TEST, _VALIDATION)
        )
        gaps = [f"{bootstrap(each):+.2f}" for each in (test, validation)]
        rows.append([claim.text, verdict(test), gaps[0], f"{test.max():+.1f}", gaps[1]])
    return table(["Claim", "Verdict", "Test difference", "Worst seed", "Validation difference"], rows)


def draw(comparisons: list[Comparison], path: Path) -> None:
    """A row for each comparison: the mean test loss and its 90% interval, against trials and against time."""
    figure = new_figure(9, 3.1 * len(comparisons))
    for comparison, row in zip(comparisons, figure.subplots(len(comparisons), 2, sharey="row"), strict=True):
        trials = np.arange(comparison.trials) + 1
        ends = [search["results"][-1][_CLOCK] for each in comparison.searches.values() for search in each]
        times = np.linspace(0, comparison.seconds or min(ends), 81)
        for axes, against, moments in zip(row, ("trials", "time"), (trials, times), strict=True):
            for index, method in enumerate(comparison.searches):
                losses = comparison.picked(method, moments, against)
                mean, low, high = np.transpose([bootstrap(column) for column in losses.T])
                colour = ("0.65", "0.2", *COLOURS)[index]  # the first two are random
                axes.plot(moments, mean, color=colour, label=method, linewidth=1.5)
                axes.fill_between(moments, low, high, color=colour, alpha=0.12, linewidth=0)
            tidy(axes).set(xlabel="Trials" if against == "trials" else "Seconds", xlim=(0, moments[-1]))
        best = min(comparison.picked(method, trials).mean(axis=0).min() for method in comparison.searches)
        early = max(comparison.picked(method, [5]).mean() for method in comparison.searches)
        row[0].set(
            ylabel=f"{comparison.loss.capitalize()} on test, %", ylim=(best - 0.15 * (early - best), early)
        )
        row[0].set_title(comparison.title, loc="left")

    figure.legend(
        *row[0].get_legend_handles_labels(),
        loc="outside lower center",
        ncols=4,
        frameon=False,
        fontsize="small",
    )
    figure.savefig(path, dpi=80)
