"""Times the dashboard in Chromium, and what a watching browser costs a study's workers.

python -m benchmarks.dashboard [--repeats 3]
"""

import shutil
import signal
import statistics
import subprocess
import sys
import tempfile
import time
from collections.abc import Callable, Iterator
from contextlib import closing, contextmanager, suppress
from functools import partial
from pathlib import Path

import numpy as np
import psutil

import foretune as ft
from benchmarks import harness
from benchmarks.services.browser import chromium, dashboard

POINTS, STEPS = 100, 10_000
TARGET_TRIALS = 10_000
SIZES = (1000, TARGET_TRIALS)
SPACE = {
    "lr": ft.Float(1e-5, 1, log=True, live=True),
    "weight_decay": ft.Float(1e-4, 1, log=True),
    "width": ft.Int(32, 512, log=True),
    "optimizer": ft.Choice(["sgd", "adamw"]),
    "momentum": ft.Float(0.5, 0.99, when={"optimizer": "sgd"}),
}
VIEWPORT = {"width": 1400, "height": 900}
FIRST_VIEW = "main:has(#curves[data-drawn]):has(#best[data-drawn]):has(tbody tr)"
ALONE_SECONDS, WATCHED_SECONDS = 5, 20
# Turns of a loop for each point, by the trials that the study starts with: about 0.1 s a trial, or 3 s.
PACES = {TARGET_TRIALS: 60_000, 20: 2_000_000}
REDRAWS = "performance.getEntriesByType('resource').filter(one => one.name.includes('figure/curves')).length"
COSTS = [
    "Trials at the start",
    "Points a second, no page",
    "With a page",
    "Loss (each spell)",
    "Dashboard and browser, of one core",
    "Seconds between redraws",
]
ROWS = {
    "ready": "Command's start to a listening server",
    "view": "First view, from the request that follows at once",
    "cold": "First view, from the command's start",
    "bands": "The forecast bands in it, from that request",
    "first": "First what-if, asked as soon as the first view is drawn",
    "later": "Later what-ifs",
    "sort": "Sorting the table",
    "again": "First view, in a new tab",
}


def train(run: ft.Run, work: Callable[[], object] = tuple) -> None:
    """Two made-up losses and the rate at each point, with some `work` before it."""
    config, rng = run.config, np.random.default_rng(run.seed)
    floor = (
        0.5 + 0.03 * np.log(config["lr"] / 0.003) ** 2 + 4 / config["width"] + 0.1 * config["weight_decay"]
    )
    steps = np.arange(1, POINTS + 1) * (STEPS // POINTS)
    losses = floor + 2 * (1 + steps / 200) ** -rng.uniform(0.5, 0.8) + rng.normal(0, 0.005, (2, POINTS))
    rates = run.plan(steps - 1)["lr"].tolist()
    for step, rate, val_loss, train_loss in zip(steps.tolist(), rates, *losses.tolist(), strict=True):
        work()
        run.report(step=step, val_loss=val_loss, train_loss=train_loss - 0.1, controls={"lr": rate})


def study_in(store: Path) -> ft.Study:
    return ft.Study(SPACE, minimize="val_loss", steps=STEPS, store=store, sampler="random", stopper="none")


def filled(trials: int) -> Path:
    """Complete trials, and last three that were cut short, which the page forecasts. The store is kept."""
    with study_in(store := harness.WORK / "dashboard" / f"{trials}.db") as study:
        if len(study.trials) < trials:
            study.optimize(train, trials - 3)
            for whole in study.trials[:3]:
                run = study.ask(whole.config)
                for point in whole.curve.until(STEPS / 2):
                    run.report(point.metrics, step=point.step, controls=point.controls)
                study.interrupt(run)
    return store


def latencies(browser, store: Path) -> dict[str, float]:
    """Each ends when the page has decoded the new picture, or has the new rows."""
    page, seconds = browser.new_page(viewport=VIEWPORT), {}

    def what_if(shape: str) -> float:
        before, asked = page.text_content("#code"), time.perf_counter()
        page.select_option("[name=shape]", shape)
        changed = "old => code.textContent !== old && code.textContent.includes('plan')"
        page.evaluate(
            f"async old => {{ while (!({changed})(old)) await new Promise(requestAnimationFrame) }}", before
        )
        return time.perf_counter() - asked

    def shown(tab, selector: str) -> float:
        tab.evaluate(
            "async s => { while (!document.querySelector(s)) await new Promise(requestAnimationFrame) }",
            selector,
        )
        return time.perf_counter()

    began = time.perf_counter()
    with dashboard(store) as (url, _):
        ready = time.perf_counter()
        page.goto(url)
        viewed = shown(page, FIRST_VIEW)
        seconds |= {"ready": ready - began, "view": viewed - ready, "cold": viewed - began}
        seconds["first"] = what_if("cosine")
        seconds["bands"] = shown(page, "#curves[data-drawn=fully]") - ready
        seconds["later"] = max(map(what_if, ("linear", "constant", "square root")))
        page.locator("#trials").scroll_into_view_if_needed()
        asked = time.perf_counter()
        page.locator("th button").nth(3).dispatch_event("click")
        seconds["sort"] = shown(page, "th[aria-sort=ascending]") - asked
        page.close()
        page = browser.new_page(viewport=VIEWPORT | {"width": 1300})  # so that no drawing is used again
        asked = time.perf_counter()
        page.goto(url)
        seconds["again"] = shown(page, FIRST_VIEW) - asked
        page.close()
    return seconds


def busy(times: Path, pace: int, run: ft.Run) -> None:
    """Adds the time of each of its points to a file."""
    with times.open("a", buffering=1) as file:
        train(run, lambda: (sum(range(pace)), file.write(f"{time.time()}\n")))


def search(store: str, pace: int) -> None:
    """Until Ctrl-C, with a line for each trial that ends."""
    with suppress(KeyboardInterrupt), study_in(Path(store)) as study:
        job = partial(busy, Path(store).with_suffix(".txt"), pace)
        study.optimize(job, seconds=600, workers=2, callback=lambda _: print(flush=True))


@contextmanager
def searching(store: str, pace: int) -> Iterator[set[int]]:
    """The ids of a search's processes, once both workers have started."""
    command = [sys.executable, "-c", f"from benchmarks.dashboard import search; search({store!r}, {pace})"]
    with subprocess.Popen(command, stdout=subprocess.PIPE, cwd=harness.ROOT) as searcher:
        try:
            for _ in range(2):
                searcher.stdout.readline()
            yield {searcher.pid, *(child.pid for child in psutil.Process(searcher.pid).children(True))}
        finally:
            searcher.send_signal(signal.SIGINT)
            searcher.communicate()


def processor_seconds(processes: list[psutil.Process]) -> float:
    total = 0.0
    for process in processes:
        with suppress(psutil.NoSuchProcess):
            total += sum(process.cpu_times()[:2])
    return total


def throughput(browser, trials: int, repeats: int) -> tuple[float, list[str]]:
    """The workers' loss, and a row. Spells with a page open, loading included, lie between ones without."""
    page, edges, shares, redraws = browser.new_page(viewport=VIEWPORT), [], [], 0
    with tempfile.TemporaryDirectory() as folder:
        copy = shutil.copy(filled(trials), folder)
        with dashboard(copy) as (url, _), searching(copy, PACES[trials]) as family, closing(page):
            # The forecaster must not still be loading in a spell with no page.
            page.request.get(f"{url}api/figure/curves", timeout=120_000)
            for is_watched in [False, True] * repeats + [False]:
                watchers = [one for one in psutil.Process().children(True) if one.pid not in family]
                edges.append(time.time())
                before = processor_seconds(watchers)
                page.goto(url if is_watched else "about:blank")
                end = edges[-1] + (WATCHED_SECONDS if is_watched else ALONE_SECONDS)
                time.sleep(max(end - time.time(), 0))
                shares.append((processor_seconds(watchers) - before) / (time.time() - edges[-1]))
                redraws += page.evaluate(REDRAWS) - 1 if is_watched else 0
            edges.append(time.time())
        times = np.sort(np.loadtxt(Path(copy).with_suffix(".txt")))
    rates = np.diff(np.searchsorted(times, edges)) / np.diff(edges)
    losses = 1 - rates[1::2] / ((rates[:-1:2] + rates[2::2]) / 2)
    return losses.mean(), [
        f"{trials:,}",
        f"{rates[::2].mean():,.0f}",
        f"{rates[1::2].mean():,.0f}",
        f"{losses.mean():.1%} ({', '.join(f'{loss:.1%}' for loss in losses)})",
        f"{statistics.fmean(shares[1::2]):.0%}",
        f"{repeats * WATCHED_SECONDS / redraws:.0f}" if redraws > 0 else f"over {WATCHED_SECONDS}",
    ]


def main() -> None:
    parser = harness.parser(__doc__)
    parser.add_argument("--repeats", type=int, default=3)
    options = parser.parse_args()
    stores = [filled(trials) for trials in SIZES]
    with chromium() as browser:
        runs = [[latencies(browser, store) for store in stores] for _ in range(options.repeats)]
        costs = [throughput(browser, trials, options.repeats) for trials in PACES]

    def cell(name: str, column: int) -> str:
        seconds = [run[column][name] for run in runs]
        return f"{statistics.median(seconds):.2f} ({max(seconds):.2f})"

    def verdict(name: str, target: float) -> str:
        seconds = statistics.median(run[-1][name] for run in runs)
        return f"{'met' if seconds < target else '**missed**'} ({seconds:.2f} s)"

    header = ["Seconds: median (worst)", *(f"{trials:,} trials" for trials in SIZES)]
    rows = [[words, *(cell(name, column) for column in range(len(stores)))] for name, words in ROWS.items()]
    loss = costs[0][0]
    parts = [
        harness.table(header, rows),
        harness.table(COSTS, [row for _, row in costs]),
        f"With {TARGET_TRIALS:,} trials, the first view's target is {verdict('view', 2)} from the request "
        f"and {verdict('cold', 2)} from the command's start.\nThe what-if's is {verdict('first', 1)} for the "
        f"first and {verdict('later', 1)} for later ones. "
        f"The workers' is {'met' if loss < 0.1 else '**missed**'} ({loss:.1%}).",
        f"{harness.machine()}.",
    ]
    harness.write_section("dashboard-speed", "\n\n".join(parts))


if __name__ == "__main__":
    main()
