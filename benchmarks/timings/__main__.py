"""Times every command and public function, and writes the table.

python -m benchmarks.timings [pattern] [--cpu] [--resume]

The cases whose names match the pattern are measured; the table takes the others from earlier calls.
"""

import json
import logging
import os
import re
import sys
import time
import warnings

from benchmarks import harness
from benchmarks.timings import bridges, commands, forecasts, learning, records, runs, searches, studies
from benchmarks.timings.measuring import Case, measure

AREAS = {
    "Commands": commands,
    "Studies": studies,
    "Samplers and stoppers": searches,
    "Runs and steering": runs,
    "Spaces, curves, schedules and logs": records,
    "Forecasts": forecasts,
    "Learning and hypergradients": learning,
    "Frameworks and bridges": bridges,
}
HEADER = ["Timed", "Usual size (small)", "Small", "Usual", "10x", "Over the yardstick", "Peak MB"]


def cases_of(area: object) -> list[Case]:
    return [one for one in vars(area).values() if isinstance(one, Case)]


def two_digits(number: float) -> str:
    return f"{float(f'{number:.2g}'):g}"


def duration(seconds: float) -> str:
    for unit, factor in (("µs", 1e6), ("ms", 1e3)):
        if seconds * factor < 995:
            return f"{two_digits(seconds * factor)} {unit}"
    return f"{seconds:.1f} s"


def lines(one: Case, results: list[dict | None]) -> list[list[str]]:
    small, usual, _ = one.sizes
    size = f"{usual:,} {one.unit}" + (f" ({small:,})" if small else "") if one.unit else ""
    table = []
    for label, at_usual in results[1].items():
        cells = [result and result[label] for result in results]
        ends = [cell for cell in (cells[0] or cells[1], cells[2]) if cell]
        ratios = [
            two_digits(cell["seconds"] / cell["their_seconds"]) + "x" for cell in ends if "yardstick" in cell
        ]
        table.append(
            [
                label,
                size,
                *(duration(cell["seconds"]) if cell else "" for cell in cells),
                f"{at_usual['yardstick']}: {', '.join(ratios)}" if ratios else "",
                ", ".join(f"{cell['megabytes']:.0f}" for cell in ends if "megabytes" in cell),
            ]
        )
    return table


def main() -> None:
    parser = harness.parser(__doc__)
    parser.add_argument("pattern", nargs="?", default="", help="a regular expression, such as 'runs|logs'")
    parser.add_argument("--cpu", action="store_true", help="processor time, for a busy machine")
    parser.add_argument("--resume", action="store_true", help="measure only the cases with no result yet")
    options = parser.parse_args()
    clock = "cpu" if options.cpu else "wall"
    folder = harness.WORK / "timings" / clock
    folder.mkdir(parents=True, exist_ok=True)
    logging.disable(logging.WARNING)
    warnings.simplefilter("ignore")
    os.environ["PYTHONPATH"] = str(harness.ROOT)  # workers import the training functions from here

    rows, missing = [], []
    for title, area in AREAS.items():
        rows.append([f"**{title}**", *[""] * (len(HEADER) - 1)])
        for one in cases_of(area):
            cache = folder / f"{one.name}.json"
            if re.search(options.pattern, one.name) and not (options.resume and cache.exists()):
                start = time.perf_counter()
                results = [size and measure(one, size, clock) for size in one.sizes]
                cache.write_text(json.dumps(results))
                print(f"{one.name}, in {time.perf_counter() - start:.0f} s", file=sys.stderr)
                for line in lines(one, results):
                    print("  " + " | ".join(line), file=sys.stderr, flush=True)
            if cache.exists():
                rows += lines(one, json.loads(cache.read_text()))
            else:
                missing.append(one.name)
    if missing:
        sys.exit(f"The table waits for {len(missing)} more cases, such as {missing[0]}; use --resume.")
    kind = "Processor time" if options.cpu else "Wall-clock time"
    harness.write_section("timings", f"{harness.table(HEADER, rows)}\n\n{kind}; {harness.machine()}.")


if __name__ == "__main__":
    main()
