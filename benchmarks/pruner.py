"""What an Optuna user saves by swapping Hyperband for the forecast pruner, on replayed TaskSet tables.

python -m benchmarks.pruner --data FOLDER
"""

import functools
from pathlib import Path

import numpy as np
import optuna
from scipy.stats import rankdata

from benchmarks import harness
from benchmarks.estimates import bootstrap
from benchmarks.search.tuners import peer_study
from benchmarks.stopping.tables import taskset_files
from foretune.integrations.optuna import ForecastPruner

TRIALS = 50
SAMPLERS = {"TPE": "optuna tpe", "Random": "optuna random"}
PRUNERS = {
    "`HyperbandPruner`": optuna.pruners.HyperbandPruner,
    "`MedianPruner`": optuna.pruners.MedianPruner,
    "`ForecastPruner`": ForecastPruner,
}


@functools.cache
def tables(data: str, held_out: bool) -> list[tuple[np.ndarray, np.ndarray]]:
    """Each task's settings, as ranks within [0, 1], and its validation losses after each of 50 intervals."""
    files = map(np.load, taskset_files(Path(data), held_out))
    return [(rankdata(file["hp"], axis=0) / len(file["hp"]), file["valid"][:, 1:]) for file in files]


def search(data: str, held_out: bool, sampler: str, pruner: str, seed: int) -> list[tuple[float, float]]:
    """After each trial: the full runs' worth of steps spent, and the best complete trial's regret.

    A config runs as the nearest setting of the table that has not run yet, since no two real runs are exact
    copies. Regret is 0 at the table's best result and 1 at its median.
    """
    settings, curves = (every := tables(data, held_out))[seed % len(every)]
    finals, ceiling = np.nan_to_num(curves[:, -1], nan=np.inf), float(np.nanmedian(curves[:, 0])) * 10
    spent, best, history, used = 0, np.inf, [], np.zeros(len(curves))

    def objective(trial: optuna.Trial) -> float:
        nonlocal spent
        point = [trial.suggest_float(f"x{axis}", 0, 1) for axis in range(settings.shape[1])]
        row = (np.square(settings - point).sum(1) + used).argmin()
        used[row] = np.inf
        # Optuna learns nothing from NaN, so a diverged run reports a high loss.
        losses = np.fmin(curves[row], ceiling).tolist()
        for epoch, loss in enumerate(losses):
            spent += 1
            trial.report(loss, epoch)
            if epoch + 1 < len(losses) and trial.should_prune():
                raise optuna.TrialPruned
        return losses[-1]

    def note(study: optuna.Study, trial: optuna.trial.FrozenTrial) -> None:
        nonlocal best
        best = min(best, trial.value) if trial.state == optuna.trial.TrialState.COMPLETE else best
        regret = (best - finals.min()) / (np.median(finals) - finals.min())
        history.append((spent / curves.shape[1], min(float(regret), 1.0)))

    study = peer_study(SAMPLERS[sampler], seed, pruner=PRUNERS[pruner]())
    study.optimize(objective, TRIALS, callbacks=[note])
    return history


def regret_by(history: np.ndarray, spent: float) -> float:
    return float(history[history[:, 0] <= spent, 1].min(initial=1.0))


def rows(sampler: str, histories: dict[str, np.ndarray]) -> list[list[str]]:
    """Each pruner against Hyperband, seed by seed. A history is (seeds, trials, 2)."""
    peer, lines = next(iter(histories.values())), []
    for pruner, history in histories.items():
        spent, regret = history[:, -1].T
        cells = [f"{sampler}, {len(history)} seeds", pruner, f"{spent.mean():.1f}", f"{regret.mean():.3f}"]
        if history is peer:
            lines.append([*cells, "", "", "", ""])
            continue
        gaps, ratios = regret - peer[:, -1, 1], bootstrap(np.log(spent / peer[:, -1, 0])).through(np.exp)
        fewer = np.minimum(spent, peer[:, -1, 0])
        level = [
            regret_by(one, at) - regret_by(other, at)
            for one, other, at in zip(history, peer, fewer, strict=True)
        ]
        cells += [f"{ratios:.2f}", f"{bootstrap(gaps):+.3f}", f"{gaps.max():+.2f}"]
        lines.append([*cells, f"{bootstrap(level):+.3f}"])
    return lines


def main() -> None:
    parser = harness.parser(__doc__)
    parser.add_argument("--data", required=True, help="the folder that holds taskset/")
    parser.add_argument("--development", action="store_true", help="print results for the other tables")
    parser.add_argument("--seeds", type=int, default=40, help="under TPE; the random sampler takes half")
    parser.add_argument("--jobs", type=int, default=1)
    options, lines = parser.parse_args(), []
    for sampler, seeds in zip(SAMPLERS, (options.seeds, options.seeds // 8 * 4), strict=True):
        histories = {}
        for pruner in PRUNERS:
            cases = [(options.data, not options.development, sampler, pruner, seed) for seed in range(seeds)]
            results = harness.run_cached(search, cases, harness.WORK / "pruner.jsonl", options.jobs)
            histories[pruner] = np.array(list(results.values()))
        lines += rows(sampler, histories)
    header = ["Sampler", "Pruner", "Full runs spent", "Regret", "Steps over Hyperband's"]
    header += ["Regret less Hyperband's", "Worst seed", "The same, at equal steps"]
    harness.write_section("optuna-pruner", harness.table(header, lines), only_print=options.development)


if __name__ == "__main__":
    main()
