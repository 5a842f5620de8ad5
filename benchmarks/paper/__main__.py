"""The table, figures and claims of "Forecasting Deep Learning Dynamics", written into docs/benchmarks.md.

python -m benchmarks.paper table1 --bfloat16 --jobs 2 --cifar10 data/cifar10

Each command makes the runs that it lacks, and goes on where it was interrupted.
"""

from collections.abc import Sequence
from functools import partial
from io import BytesIO
from pathlib import Path

from matplotlib.figure import Figure
from PIL import Image

from benchmarks import harness
from benchmarks.paper import ablations, claims, comparison, forecasts, speed, synthetic
from benchmarks.paper.evidence import Evidence
from benchmarks.paper.searches import PAPER_RUNS, SMALL_RUNS, TITLES, Scale
from foretune.errors import UsageError
from foretune.learning.budget import FEWEST_RUNS


def table1(evidence: Evidence) -> bool:
    if results := evidence.results():
        harness.write_section("paper-table1", comparison.table1(evidence.scale, results))
    return bool(results)


def figure1(evidence: Evidence) -> bool:
    if evidence.checks:
        harness.write_section("paper-forecasts", forecasts.forecast_table(evidence.checks))
        _save(forecasts.figure1(evidence.checks), "figure1")
    return bool(evidence.checks)


def synthetic_curves(picture: str, models: tuple[str, ...], evidence: Evidence) -> bool:
    if sampled := evidence.sampled():
        harness.write_section("paper-synthetic", synthetic.synthetic_table(sampled))
        _save(synthetic.synthetic_figure(sampled, models), picture)
    return bool(sampled)


def figure6(evidence: Evidence) -> bool:
    if results := evidence.results():
        _save(comparison.figure6(results), "figure6")
    return bool(results)


def schedules(picture: str, name: str, evidence: Evidence) -> bool:
    results = evidence.results([name], comparison.DRAWN)
    if found := (name, "simple") in results:
        _save(comparison.schedules_figure(results, name), picture)
    return found


def ablate(evidence: Evidence) -> bool:
    if ablated := evidence.ablated():
        harness.write_section("paper-ablations", ablations.ablation_table(ablated))
        _save(ablations.ablation_figure(ablated), "ablations")
    return bool(ablated)


def time_simulation(evidence: Evidence) -> bool:
    if costs := evidence.measure_costs():
        harness.write_section("paper-speed", speed.speed_table(costs))
    return bool(costs)


def judge(evidence: Evidence) -> bool:
    results, sampled, ablated = evidence.results(), evidence.sampled(), evidence.ablated()
    if found := bool(results or sampled or ablated):
        by_task = claims.claims_by_task(results, evidence.checks, evidence.latest_costs())
        harness.write_section("paper-claims", f"{by_task}\n\n{claims.claims_on_the_method(sampled, ablated)}")
    return found


def _save(figure: Figure, name: str) -> None:
    figure.savefig(image := BytesIO(), dpi=100)
    path = harness.IMAGES / f"paper-{name}.png"
    Image.open(image).convert("RGB").quantize(dither=Image.Dither.NONE).save(path, optimize=True)
    print(path)


COMMANDS = {  # each says whether it had anything to show
    "table1": table1,
    "figure1": figure1,
    "figure3": partial(synthetic_curves, "figure3", synthetic.DIGITS),
    "figure4": partial(synthetic_curves, "figure4", ("l2",)),
    "figure6": figure6,
    "figure7": partial(schedules, "figure7", "lm1b"),
    "figure8": partial(schedules, "figure8", "cifar10"),
    "ablations": ablate,
    "speed": time_simulation,
    "claims": judge,
}


def main(arguments: Sequence[str] | None = None) -> None:
    parser = harness.parser(__doc__)
    add = parser.add_argument
    add("commands", nargs="+", choices=[*COMMANDS, "all"], metavar="command", help="%(choices)s")
    for name, title in TITLES.items():
        add(
            f"--{name}",
            dest=name,
            type=Path,
            metavar="FOLDER",
            help=f"the data of {title}, if not its public source",
        )
    add("--size", choices=("small", "paper"), default="small", help="of the networks, data and runs")
    add("--runs", type=int, help=f"real runs for a method: {SMALL_RUNS}, or {PAPER_RUNS} at the paper's size")
    add("--seed", type=int, default=0)
    add("--bfloat16", action="store_true", help="train in mixed precision")
    add("--jobs", type=int, default=1, help="searches at once")
    add("--workers", type=int, default=1, help="processes for the real runs of each search")
    add("--device", default="cpu", help="where the digit models of Figure 3 are fitted")
    add("--folder", type=Path, default=harness.WORK / "paper", help="for the runs; other data needs another")
    add("--finished", action="store_true", help="start no search, and show what is finished")
    options = parser.parse_args(arguments)

    data = {name: folder for name in TITLES if (folder := vars(options)[name])}
    runs = options.runs or (PAPER_RUNS if options.size == "paper" else SMALL_RUNS)
    if runs < 2 * FEWEST_RUNS:
        parser.error(
            f"the default recipe gets half of --runs, and needs {FEWEST_RUNS}: give {2 * FEWEST_RUNS} or more"
        )
    scale = Scale(options.folder, data, options.size, runs, options.bfloat16, options.workers, options.seed)
    evidence = Evidence(scale, options.jobs, options.finished, options.device)
    try:
        names = COMMANDS if "all" in options.commands else options.commands
        empty = [name for name in names if not COMMANDS[name](evidence)]
    except UsageError as error:
        parser.exit(2, f"{error}\n")
    if empty:
        parser.exit(1, f"nothing is finished for {', '.join(empty)} in {scale.home}: leave out --finished\n")


if __name__ == "__main__":
    main()
