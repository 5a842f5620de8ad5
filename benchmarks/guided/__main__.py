"""Guided search against the peers at half and a quarter of their compute, and how often it stops the winner.

python -m benchmarks.guided --data FOLDER
"""

import argparse
import itertools
from collections.abc import Callable, Iterable, Mapping, Sequence
from pathlib import Path
from typing import Any

import numpy as np

from benchmarks import harness
from benchmarks.estimates import student
from benchmarks.guided import live, tables
from benchmarks.live import peers
from benchmarks.live.tasks import TEST
from benchmarks.stopping import replay
from benchmarks.stopping.tables import taskset_files

CACHE = harness.WORK / "guided"
OURS = {"guided, 16": (16, False), "guided, 8, checkpoints": (8, True)}  # the budget, and whether runs save
COUNTS = {"trials": "Configs tried", "finished": "Runs finished", "used": "Full runs' worth used"}
Losses = Mapping[str, Mapping[str, Sequence[float]]]
"""By task and method, the test loss of each search's winner."""


def comparison(losses: Losses) -> str:
    """A table of mean losses, and one of how ours stand to each peer and to the best peer of each task."""
    methods = list(next(iter(losses.values())))
    logs = {task: {method: np.log(row[method]) for method in methods} for task, row in losses.items()}
    for row in logs.values():
        row["the best peer of each task"] = min((row[peer] for peer in peers.PEERS), key=np.mean)
    means = [
        [task, *(f"{np.exp(row[method].mean()):.4f}" for method in methods)] for task, row in logs.items()
    ]
    ours = [method for method in methods if method not in peers.PEERS]
    standings = [
        [
            rival,
            *(_standing({task: row[method] - row[rival] for task, row in logs.items()}) for method in ours),
        ]
        for rival in (*peers.PEERS, "the best peer of each task")
    ]
    searches = len(next(iter(losses.values()))[methods[0]])
    return f"Searches for each task and method: {searches}.\n\n" + "\n\n".join(
        [harness.table(["Test loss", *methods], means), harness.table(["Our loss against", *ours], standings)]
    )


def _standing(gaps: Mapping[str, np.ndarray]) -> str:
    """The mean gap, Student's 90% interval over all pairs of searches, and the gap on the worst task."""
    table = np.array(list(gaps.values()))
    return f"{student(table).through(np.expm1):+.1%}; worst {np.expm1(table.mean(axis=1).max()):+.1%}"


def _run(
    function: Callable, name: str, cases: Iterable[tuple], options: argparse.Namespace
) -> dict[tuple, Any]:
    return harness.run_cached(function, cases, CACHE / f"{name}.jsonl", options.jobs)


def on_live_tasks(options: argparse.Namespace) -> None:
    """The table holds the searches that are there for every method, the peers' from their own command."""

    def cases(settings: Iterable[tuple], seed: int) -> list[tuple]:
        return [(name, *setting, seed) for setting in settings for name in TEST]

    for seed in peers.SEARCHES[: options.searches]:
        _run(live.our_search, "live", cases(OURS.values(), seed), options)
    results = harness.load_results(CACHE / "live.jsonl") | harness.load_results(peers.CACHE)
    settings = {peer: (peer, peers.BUDGET) for peer in peers.PEERS} | OURS
    seeds = [seed for seed in peers.SEARCHES if set(cases(settings.values(), seed)) <= set(results)]
    if not seeds:
        raise SystemExit("the peers' searches are missing: run `python -m benchmarks.live.peers` first")

    def scores(name: str, setting: tuple) -> list[float]:
        untrained = results[name, peers.PEERS[0], peers.BUDGET, seeds[0]]["untrained"]
        return [peers.score(results[name, *setting, seed]["test"], untrained) for seed in seeds]

    losses = {name: {label: scores(name, setting) for label, setting in settings.items()} for name in TEST}
    counts = []
    for label, setting in OURS.items():
        searches = [results[case] for seed in seeds for case in cases([setting], seed)]
        counts.append([label, *(f"{np.mean([one[key] for one in searches]):.1f}" for key in COUNTS)])
    spent = harness.table(["A search, on average", *COUNTS.values()], counts)
    harness.write_section("guided-live", f"{comparison(losses)}\n\n{spent}")


def on_tables(options: argparse.Namespace) -> None:
    paths = list(map(str, taskset_files(Path(options.data), not options.development)))
    seeds = range(options.seeds)
    settings = {label: ("auto", *setting) for label, setting in OURS.items()}
    settings["no stopping, 16"] = ("none", 16, False)
    cases = [(path, *setting, seed) for seed in seeds for path in paths for setting in settings.values()]
    ours = _run(tables.our_search, "tables", cases, options)
    theirs = _run(tables.peer_search, "tables-peers", itertools.product(paths, peers.PEERS, seeds), options)
    losses = {
        Path(path).stem: {peer: [theirs[path, peer, seed]["test"] for seed in seeds] for peer in peers.PEERS}
        | {
            label: [ours[path, *setting, seed]["test"] for seed in seeds]
            for label, setting in settings.items()
        }
        for path in paths
    }
    rows = []
    for label, setting in OURS.items():
        results = [one for case, one in ours.items() if case[1:4] == ("auto", *setting)]
        summary = replay.summary([(*one["lost"], setting[0] / one["trials"]) for one in results])
        rows.append([label, *summary])
    text = f"{comparison(losses)}\n\n{harness.table(['Search', *replay.COLUMNS], rows)}"
    harness.write_section("guided-tables", text, only_print=options.development)


def false_stops(options: argparse.Namespace) -> None:
    held_out = not options.development
    groups = {}
    for name in replay.tables_of(options.data, held_out):
        studies = options.studies * (3 if name == "TaskSet" else 1)
        cases = [(options.data, held_out, name, "auto", seed) for seed in range(studies)]
        groups[name] = list(_run(replay.one_study, "stops", cases, options).values())
    groups["All"] = [result for results in groups.values() for result in results]
    rows = [[name, *replay.summary(results)] for name, results in groups.items()]
    text = harness.table(["Curves", *replay.COLUMNS], rows)
    harness.write_section("guided-stops", text, only_print=options.development)


def main() -> None:
    parts = {"stops": false_stops, "tables": on_tables, "live": on_live_tasks}
    parser = harness.parser(__doc__)
    parser.add_argument(
        "--data", required=True, help="the folder that holds taskset/, deepobs/ and algoperf/"
    )
    parser.add_argument("--only", choices=parts, help="one part")
    parser.add_argument("--development", action="store_true", help="print figures for the development tables")
    parser.add_argument("--seeds", type=int, default=3, help="searches for each table and method")
    parser.add_argument(
        "--studies", type=int, default=16, help="for each collection; three times as many for TaskSet"
    )
    parser.add_argument("--searches", type=int, default=3, help="to run for each live task and budget")
    parser.add_argument("--jobs", type=int, default=1)
    options = parser.parse_args()
    for name, part in parts.items():
        if options.only in (None, name) and not (options.development and name == "live"):
            part(options)


if __name__ == "__main__":
    main()
