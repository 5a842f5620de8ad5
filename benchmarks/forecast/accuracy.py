"""How well the pre-trained forecaster predicts real runs that it has not seen.

python -m benchmarks.forecast.accuracy --split test --data CURVES_FOLDER --logs LOGS_FOLDER

Choose models with `--split dev`, which only prints. `--split test` writes docs/benchmarks.md.
"""

import argparse
from collections import Counter
from pathlib import Path

import numpy as np
import torch

from benchmarks import harness
from benchmarks.estimates import bootstrap
from benchmarks.forecast import cases, finals, what_if
from benchmarks.forecast.cases import Case
from foretune.forecasting.pretrained.model import PretrainedForecaster
from foretune.records.protocols import Forecaster
from pretraining import corpus, public
from pretraining.corpus import Record

CACHE = harness.WORK / "forecast-baselines.jsonl"


def gather(records: dict[str, list[Record]], logs: Path | None, most: int) -> dict[str, list[Case]]:
    collections = {name: cases.from_records(runs, most) for name, runs in records.items()}
    # Only trainable AlgoPerf runs have a rate. Without it they stand for the test runs.
    collections["algoperf"] = [cases.without_controls(case) for case in collections["algoperf"]]
    rated = [run for run in records["algoperf"] if run.curve.control_names]
    collections["algoperf with rates"] = cases.from_records(rated, most)
    collections |= cases.from_logs(logs) if logs else {}
    return {name: found for name, found in collections.items() if found}


def what_if_targets(
    records: dict[str, list[Record]], forecaster: Forecaster | None, most: int
) -> list[tuple[str, str, str, bool]]:
    predicted, real = what_if.decay_gains(records["llama"], forecaster).T
    error = bootstrap(np.abs(predicted / real - 1), np.median)
    figure = f"{error:.0%}; predicted / real {np.median(predicted / real):.2f}"
    subject = f"Median error of the gain from a decay, {len(real)} Llama branches"
    rows = [(subject, "20% or less", figure, error.centre <= 0.2)]

    if choices := what_if.best_branches(records["zoo"], forecaster, 2 * most):
        right = bootstrap([choice.real == choice.predicted for choice in choices])
        usual, wins = Counter(choice.real for choice in choices).most_common(1)[0]
        figure = f'{right:.0%}; always "{usual}" scores {wins / len(choices):.0%}'
        subject = f"Best of four branches named, {len(choices)} zoo groups"
        rows.append((subject, "80% or more", figure, right.centre >= 0.8))

    source = "multipowerlaw" if records["multipowerlaw"] else "llama"
    errors = what_if.errors_with_context(records[source], forecaster)
    final, path = errors.mean(0).T
    figure = f"{finals.percents(final)}% from {finals.HEADING}; along the path {finals.percents(path)}%"
    subject = f"Mean final error with three runs as context, {len(errors)} {source} runs"
    return [*rows, (subject, "0.3% or less", figure, final.max() <= 0.003)]


def parse() -> argparse.Namespace:
    parser = harness.parser(__doc__)
    parser.add_argument("--split", choices=["dev", "test"], required=True)
    parser.add_argument("--data", type=Path, required=True, help="holds a folder for each public collection")
    parser.add_argument("--logs", type=Path, help="holds FORMAT/NUMBER/ with a log in each; test only")
    parser.add_argument("--zoo", type=Path, default=harness.WORK / "corpus", help="holds zoo-SPLIT.npz")
    parser.add_argument("--forecaster", type=Path, help="a saved forecaster, instead of the shipped one")
    parser.add_argument("--runs", type=int, default=100, help="of each collection, at most")
    parser.add_argument("--plot", type=Path, help="a picture of the worst cases; dev only")
    options = parser.parse_args()
    if options.split == "test" and (options.plot or not options.logs):
        parser.error("--split test needs --logs, and takes no --plot: its curves must not guide the model")
    return options


def main() -> None:
    options = parse()
    torch.set_num_threads(1)
    testing, zoo = options.split == "test", options.zoo / f"zoo-{options.split}.npz"
    records = {
        name: public.load(options.data, options.split, name, thin=False) for name in public.COLLECTIONS
    }
    records["zoo"] = corpus.load(zoo) if zoo.exists() else []
    if not records["zoo"]:
        print(f"{zoo} holds no runs, so the zoo is left out: write it with python -m pretraining.zoo")
    collections = gather(records, options.logs if testing else None, options.runs)
    theirs = {name: finals.baseline_errors(found, CACHE) for name, found in collections.items()}
    forecaster = PretrainedForecaster.load(options.forecaster) if options.forecaster else None
    results = {
        name: finals.Errors(finals.our_errors(found, forecaster), theirs[name])
        for name, found in collections.items()
    }
    targets = finals.targets(results) + what_if_targets(records, forecaster, options.runs)
    summary = harness.table(
        ["Measure", "Target", "Result", ""], [(*row, "met" if met else "missed") for *row, met in targets]
    )
    if testing:
        harness.write_section("forecast-targets", summary)
        harness.write_section("forecast-collections", finals.table(results))
    else:
        print(finals.table(results), finals.biases(results), summary, sep="\n\n")
    if options.plot:
        finals.plot_worst(collections, results, forecaster, options.plot)


if __name__ == "__main__":
    main()
