"""Times the dashboard in Chromium, and what a watching browser costs a study's workers.

python -m benchmarks.dashboard [--trials 1000 10000] [--repeats 3]
"""

import argparse
import shutil
import statistics
import subprocess
import sys
import tempfile
import time
from contextlib import suppress
from pathlib import Path

import numpy as np
import psutil

import foretune as ft
from benchmarks import harness
from benchmarks.services.browser import chromium, dashboard

POINTS, STEPS = 100, 10_000
TARGET_TRIALS = 10_000
SPACE = {
    "lr": ft.Float(1e-5, 1, log=True, live=True),
    "weight_decay": ft.Float(1e-4, 1, log=True),
    "width": ft.Int(32, 512, log=True),
    "optimizer": ft.Choice(["sgd", "adamw"]),
    "momentum": ft.Float(0.5, 0.99, when={"optimizer": "sgd"}),
}
VIEWPORT = {"width": 1400, "height": 900}
FIRST_VIEW = "main:has(#curves[data-drawn]):has(#best[data-drawn]):has(tbody tr)"
ALONE_SECONDS, WATCHED_SECONDS = 4, 16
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


def train(run: ft.Run, work: int = 0) -> None:
    """Two made-up losses and the rate at each point, with `work` turns of a loop before it."""
    config, rng = run.config, np.random.default_rng(run.seed)
    floor = 0.5 + 0.03 * np.log(config["lr"] / 0.003) ** 2 + 4 / config["width"] + 0.1 * config["weight_decay"]
    steps = np.arange(1, POINTS + 1) * (STEPS // POINTS)
    losses = floor + 2 * (1 + steps / 200) ** -rng.uniform(0.5, 0.8) + rng.normal(0, 0.005, (2, POINTS))
    rates = run.plan(steps - 1)["lr"].tolist()
    for step, rate, val_loss, train_loss in zip(steps.tolist(), rates, *losses.tolist(), strict=True):
        sum(range(work))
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
        page.evaluate(f"async old => {{ while (!({changed})(old)) await new Promise(requestAnimationFrame) }}", before)
        return time.perf_counter() - asked

    def shown(tab, selector: str) -> float:
        tab.evaluate(
            "async s => { while (!document.querySelector(s)) await new Promise(requestAnimationFrame) }", selector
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


def busy(run: ft.Run) -> None:
    train(run, 60_000)


def search(store: str, seconds: float) -> None:
    """Prints the time at which each trial ends."""
    with study_in(Path(store)) as study:
        study.optimize(busy, seconds=seconds, workers=2, callback=lambda _: print(time.time(), flush=True))


def processor_seconds(processes: list[psutil.Process]) -> float:
    total = 0.0
    for process in processes:
        with suppress(psutil.NoSuchProcess):
            total += sum(process.cpu_times()[:2])
    return total


def throughput(browser, store: Path, repeats: int) -> str:
    """One search on two workers. Spells with a page open, its loading included, lie between spells with none."""
    page, edges, shares = browser.new_page(viewport=VIEWPORT), [], []
    with tempfile.TemporaryDirectory() as folder, dashboard(copy := shutil.copy(store, folder)) as (url, _):
        length = 5 + ALONE_SECONDS + repeats * (ALONE_SECONDS + WATCHED_SECONDS)
        program = f"from benchmarks.dashboard import search; search({copy!r}, {length})"
        searcher = subprocess.Popen([sys.executable, "-c", program], stdout=subprocess.PIPE, cwd=harness.ROOT)
        times = [float(searcher.stdout.readline()) for _ in range(6)]  # both workers have started
        family = {searcher.pid, *(child.pid for child in psutil.Process(searcher.pid).children(True))}
        watchers = [one for one in psutil.Process().children(True) if one.pid not in family]
        for spell in range(2 * repeats + 1):
            edges.append(time.time())
            before = processor_seconds(watchers)
            page.goto(url if spell % 2 else "about:blank")
            time.sleep(max(edges[-1] + (WATCHED_SECONDS if spell % 2 else ALONE_SECONDS) - time.time(), 0))
            shares.append((processor_seconds(watchers) - before) / (time.time() - edges[-1]))
        edges.append(time.time())
        times += map(float, searcher.stdout)
        searcher.wait()
    rates = np.diff(np.interp(edges, times, np.arange(len(times)))) / np.diff(edges)
    losses = 1 - rates[1::2] / ((rates[:-1:2] + rates[2::2]) / 2)
    return (
        f"Two workers ended {rates[::2].mean():.1f} trials a second with no page open, and "
        f"{rates[1::2].mean():.1f} with one: a loss of {losses.mean():.1%} "
        f"(each spell: {', '.join(f'{loss:.1%}' for loss in losses)}). Meanwhile the dashboard and the browser "
        f"used {statistics.fmean(shares[1::2]):.0%} of one core."
    )


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--trials", type=int, nargs="+", default=[1000, TARGET_TRIALS])
    parser.add_argument("--repeats", type=int, default=3)
    options = parser.parse_args()
    stores = [filled(trials) for trials in options.trials]
    with chromium() as browser:
        runs = [[latencies(browser, store) for store in stores] for _ in range(options.repeats)]
        cost = throughput(browser, filled(TARGET_TRIALS), options.repeats)

    def cell(name: str, column: int) -> str:
        seconds = [run[column][name] for run in runs]
        return f"{statistics.median(seconds):.2f} ({max(seconds):.2f})"

    header = ["Seconds: median (worst)", *(f"{trials:,} trials" for trials in options.trials)]
    rows = [[words, *(cell(name, column) for column in range(len(stores)))] for name, words in ROWS.items()]
    harness.write_section("dashboard-speed", f"{harness.table(header, rows)}\n\n{cost}\n\n{harness.machine()}.")


if __name__ == "__main__":
    main()
