"""How good a result each tuner reaches in 80 trials.

python -m benchmarks.search.quality --jobs 2
"""

from importlib.metadata import version
from pathlib import Path

import numpy as np
from scipy.stats import rankdata

from benchmarks import harness
from benchmarks.estimates import bootstrap
from benchmarks.search.problems import DEVELOPMENT, TEST
from benchmarks.search.runs import TRIALS, trace
from benchmarks.search.tuners import PEERS

OURS = ("auto", "gp", "tpe", "cmaes", "pso", "nelder-mead", "sobol")


def collect(tuners: tuple, names: list[str], seeds: int, cache: Path, jobs: int) -> dict[str, np.ndarray]:
    """For each tuner, its traces as (problems, seeds, trials)."""
    cases = [(tuner, name, seed) for seed in range(seeds) for name in names for tuner in tuners]
    results = harness.run_cached(trace, cases, cache, jobs)
    return {
        tuner: np.array([[results[tuner, name, seed] for seed in range(seeds)] for name in names])
        for tuner in tuners
    }


def wins(ours: np.ndarray, theirs: np.ndarray) -> np.ndarray:
    """For each problem, the share of paired runs that end lower. A tie counts half."""
    return (0.5 + 0.5 * np.sign(theirs[..., -1] - ours[..., -1])).mean(axis=1)


def trials_needed(ours: np.ndarray, traces: dict[str, np.ndarray]) -> np.ndarray:
    """For each problem, when the median run reaches the better median result of Optuna's GP and TPE."""
    target = np.minimum(*(np.median(traces[peer][..., -1], axis=1) for peer in ("optuna gp", "optuna tpe")))
    reached = np.median(ours, axis=1) <= target[:, None]
    return np.where(reached.any(axis=1), reached.argmax(axis=1) + 1, np.inf)


def _count(trials: float) -> str:
    return f"{trials:g}" if trials <= TRIALS else f"over {TRIALS}"


def summary(traces: dict[str, np.ndarray]) -> str:
    ranks = rankdata([runs[..., -1] for runs in traces.values()], axis=0).mean(axis=2)
    rows = [
        [
            tuner if tuner in PEERS else f"foretune `{tuner}`",
            f"{bootstrap(rank):.2f}",
            *(f"{bootstrap(wins(runs, traces[peer])):.0%}" for peer in PEERS[:2]),
            _count(np.median(trials_needed(runs, traces))),
        ]
        for rank, (tuner, runs) in sorted(
            zip(ranks, traces.items(), strict=True), key=lambda row: row[0].mean()
        )
    ]
    return harness.table(
        ["Tuner", "Mean rank", "Wins against Optuna GP", "Wins against Optuna TPE", "Trials needed"], rows
    )


def by_problem(traces: dict[str, np.ndarray], names: list[str]) -> str:
    shown = ("auto", "optuna gp", "tpe", "optuna tpe")
    columns = [
        names,
        *([f"{loss:.4g}" for loss in np.median(traces[tuner][..., -1], axis=1)] for tuner in shown),
        [f"{share:.0%}" for share in wins(traces["auto"], traces["optuna gp"])],
        map(_count, trials_needed(traces["auto"], traces)),
    ]
    header = [
        "Problem",
        "`auto`",
        "Optuna GP",
        "`tpe`",
        "Optuna TPE",
        "`auto` wins against GP",
        "Trials needed",
    ]
    return harness.table(header, zip(*columns, strict=True))


def tpe_deficit(traces: dict[str, np.ndarray]) -> str:
    ours, theirs = traces["tpe"][..., -1], traces["optuna tpe"][..., -1]
    deficits = (2 * (ours - theirs) / np.maximum(ours + theirs, 1e-300)).mean(axis=1)
    return (
        f"`tpe` ends at a loss that differs from Optuna TPE's by {bootstrap(deficits):+.1%} of the mean of "
        f"the two, and by {deficits.max():+.0%} on its worst problem; below zero is better."
    )


def by_kind(traces: dict[str, np.ndarray], names: list[str]) -> str:
    """`auto` beside the peers alone, on all problems and on each kind."""
    ranks = rankdata([traces[tuner][..., -1] for tuner in ("auto", *PEERS)], axis=0).mean(axis=2)
    shares, needed = wins(traces["auto"], traces["optuna gp"]), trials_needed(traces["auto"], traces)
    kinds = np.array([name.split()[0] for name in names])
    rows = [["Target", "best", "", "67%", "40"]]
    for kind in ["all", *dict.fromkeys(kinds)]:
        chosen = (kinds == kind) | (kind == "all")
        ours, *theirs = ranks[:, chosen].mean(axis=1)
        best = f"{min(theirs):.2f}, {PEERS[np.argmin(theirs)]}"
        rows.append(
            [kind, f"{ours:.2f}", best, f"{shares[chosen].mean():.0%}", _count(np.median(needed[chosen]))]
        )
    return harness.table(
        ["Problems", "Mean rank of 7", "Best peer's", "Wins against Optuna GP", "Trials needed"], rows
    )


def main() -> None:
    parser = harness.parser(__doc__)
    parser.add_argument("--development", action="store_true", help="print results on the development set")
    parser.add_argument("--seeds", type=int, default=8)
    parser.add_argument("--jobs", type=int, default=1)
    parser.add_argument(
        "--cache", type=Path, default=harness.WORK / "search", help="delete ours.jsonl in it after a change"
    )
    options = parser.parse_args()
    names = list(DEVELOPMENT if options.development else TEST)
    traces = collect(PEERS, names, options.seeds, options.cache / "peers.jsonl", options.jobs)
    traces |= collect(OURS, names, options.seeds, options.cache / "ours.jsonl", options.jobs)
    peers = ", ".join(f"{name} {version(name)}" for name in ("optuna", "rustuna", "hyperopt"))
    sections = {
        "quality": "\n\n".join(
            [f"{len(names)} problems, {options.seeds} seeds; {peers}.", summary(traces), tpe_deficit(traces)]
        ),
        "kinds": by_kind(traces, names),
        "problems": by_problem(traces, names),
    }
    for section, text in sections.items():
        harness.write_section(f"search-{section}", text, only_print=options.development)


if __name__ == "__main__":
    main()
