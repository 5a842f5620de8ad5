"""How often each stopper ends the run that would have won, and what it saves.

python -m benchmarks.stopping --data FOLDER
"""

import argparse
import functools
from pathlib import Path

import numpy as np
from scipy.stats import binomtest

import foretune as ft
from benchmarks import harness
from benchmarks.stopping.tables import STEPS, Record, collections

TRIALS = 32
OTHERS = ("median", "asha", "hyperband", "screen")
_collections = functools.cache(lambda data, held_out: collections(Path(data), held_out))


def replay(stopper: str, records: list[Record]) -> tuple[bool, bool, float]:
    """Whether the winner was stopped, whether that cost more than its noise, and the share of steps run."""
    spent = []

    def train(run):
        record = records[run.number]
        for index, (step, loss) in enumerate(zip(record.steps.tolist(), record.losses.tolist(), strict=True)):
            run.report(
                loss=loss, step=step, controls=None if record.rates is None else {"lr": record.rates[index]}
            )
            if run.should_stop:
                break
        spent.append(run.step)

    study = ft.Study(
        {"x": ft.Float(0, 1)},
        minimize="loss",
        steps=STEPS,
        store=":memory:",
        sampler="random",
        stopper=stopper,
    ).optimize(train, len(records))
    winner = min(records, key=lambda record: record.losses[-1] if np.isfinite(record.losses[-1]) else np.inf)
    regret = (study.best.value if study.best else np.inf) - winner.losses[-1]
    noise = np.median(np.abs(np.diff(winner.losses[-12:], 2))) / 1.65
    return bool(regret > 0), bool(regret > 2 * noise), sum(spent) / STEPS / len(records)


def one_study(
    data: str, held_out: bool, collection: str, stopper: str, seed: int
) -> tuple[bool, bool, float]:
    tables = _collections(data, held_out)[collection]
    table = tables[seed % len(tables)]
    rows = np.random.default_rng(seed).choice(len(table), min(TRIALS, len(table)), replace=False)
    return replay(stopper, [table[row] for row in rows])


def summary(results: list) -> list[str]:
    stopped, costly, share = np.array(results).T
    bounds = binomtest(int(stopped.sum()), len(results)).proportion_ci(0.9)
    return [
        len(results),
        f"{stopped.mean():.1%} ({bounds.low:.1%} to {bounds.high:.1%})",
        f"{costly.mean():.1%}",
        f"{share.mean():.0%}",
    ]


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument(
        "--data", required=True, help="the folder that holds taskset/, deepobs/ and algoperf/"
    )
    parser.add_argument(
        "--development", action="store_true", help="the tables on which the default was tuned"
    )
    parser.add_argument(
        "--studies", type=int, default=120, help="for each collection; a third for other stoppers"
    )
    parser.add_argument("--jobs", type=int, default=1)
    options = parser.parse_args()
    held_out = not options.development
    names = list(_collections(options.data, held_out))

    def measure(stopper: str, studies: int) -> dict[str, list]:
        cases = [(options.data, held_out, name, stopper, seed) for name in names for seed in range(studies)]
        results = harness.run_cached(one_study, cases, harness.WORK / "stopping.jsonl", options.jobs)
        groups = {name: [result for case, result in results.items() if case[2] == name] for name in names}
        return groups | {"All": list(results.values())}

    columns = ["Studies", "Winner lost (90% interval)", "Lost beyond noise", "Steps run"]
    default = measure("auto", options.studies)
    text = harness.table(
        ["Curves", *columns], [[name, *summary(results)] for name, results in default.items()]
    )
    if held_out:
        rows = [
            [f"`{name}`", *summary(measure(name, options.studies // 3)["All"])] for name in ("auto", *OTHERS)
        ]
        text += "\n\n" + harness.table(["Stopper", *columns], rows)
    harness.write_section("stopping.md", "held-out" if held_out else "development", text)


if __name__ == "__main__":
    main()
