"""Kills workers and their driver with signal 9 at random moments, and counts what is lost or left behind.

python -m benchmarks.kills
"""

import contextlib
import json
import logging
import os
import random
import re
import select
import signal
import subprocess
import sys
import tempfile
import time
from collections import Counter
from pathlib import Path

import psutil

import foretune as ft
from benchmarks import harness
from benchmarks.services import postgresql
from foretune.executors import trees

STEPS = 4
TARGETS = {"worker": 5, "keeper": 2, "driver": 2, "driver's process group": 1}

# Each trial leaves the worker's process group twice over, and its result shows any step lost or done twice.
DRIVER = f"""
import os, subprocess, sys, time
import foretune as ft
from foretune.executors.trees import end_descendants

def train(run):
    subprocess.run(["sh", "-c", "setsid sleep 600 &"], stdout=subprocess.DEVNULL)
    total = run.load() or 0
    for step in range(int(run.step) + 1, {STEPS + 1}):
        time.sleep(0.01)
        total += step
        run.report(value=total + run.config["x"], step=step)
        run.save(total)
    end_descendants()

def acknowledge(trial):
    assert trial.state == "complete"
    os.write(1, f"\\nfinished {{trial.number}} {{trial.value!r}}\\n".encode())

study = ft.Study(store=os.environ["STORE"], sampler="random", stopper="none", retries=1000)
study.optimize(train, int(sys.argv[1]), workers=2, callback=acknowledge)
"""


class Siege:
    """This process adopts orphans, so whatever outlives a kill is among its descendants."""

    def __init__(self, store: str, folder: Path, seed: int) -> None:
        self.store, self.folder, self.random = store, folder, random.Random(seed)
        self.acknowledged: dict[int, float] = {}
        self.counts = Counter(dict.fromkeys(["lost", "left running", "orphans", "wrong", "errors"], 0))
        self.bystanders = set(psutil.Process().children(recursive=True))
        ft.Study({"x": ft.Float(0, 1)}, store=store, steps=STEPS, seed=seed).close()

    def launch(self, trials: int) -> subprocess.Popen:
        with (self.folder / "stderr").open("w") as stderr:
            return subprocess.Popen(
                [sys.executable, "-c", DRIVER, str(trials)],
                env=os.environ | {"STORE": self.store},
                cwd=self.folder,
                stdout=subprocess.PIPE,
                stderr=stderr,
                bufsize=0,
                start_new_session=True,
            )

    def await_end(self, driver: subprocess.Popen, status: int) -> None:
        if driver.wait() != status:
            self.counts["errors"] += 1
            print((self.folder / "stderr").read_text(), file=sys.stderr)

    def note(self, output: bytes) -> None:
        """A worker that loses its driver while it starts prints a complaint among these lines."""
        found = re.findall(rb"^finished (\d+) (\S+)$", output, re.MULTILINE)
        self.acknowledged |= {int(number): float(value) for number, value in found}

    def kill_until_the_driver_dies(self, kills: int) -> int:
        """Returns how many kills that took. One in five falls before the driver has finished any trial."""
        with self.launch(10**6) as driver:
            for done in range(1, kills + 1):
                if self.random.random() < 0.8 and select.select([driver.stdout], [], [], 120)[0]:
                    self.note(driver.stdout.read(1 << 16))
                    time.sleep(self.random.uniform(0, 0.1))
                else:
                    time.sleep(self.random.uniform(0, 0.6))
                (target,) = self.random.choices(list(TARGETS), list(TARGETS.values()))
                if target.startswith("driver") or done == kills or not self.kill_worker(driver, target):
                    break
            if driver.poll() is None:
                (os.killpg if "group" in target else os.kill)(driver.pid, signal.SIGKILL)
            self.counts["kills of the driver"] += 1
            self.await_end(driver, -signal.SIGKILL)
            self.count_orphans(set(psutil.Process().children(recursive=True)) - self.bystanders)
            self.note(driver.stdout.read())
        return done

    def kill_worker(self, driver: subprocess.Popen, target: str) -> bool:
        with contextlib.suppress(psutil.NoSuchProcess):
            children = psutil.Process(driver.pid).children()
            if keepers := [child for child in children if "LokyProcess" in " ".join(child.cmdline())]:
                keeper = self.random.choice(keepers)
                tree = {keeper, *keeper.children(recursive=True)}
                line = [keeper]  # two keepers, then the worker
                while len(line) < 3 and (
                    forks := [one for one in line[-1].children() if one.name() == keeper.name()]
                ):
                    line.append(forks[0])
                (line[-1] if target == "worker" else self.random.choice(line[:2])).kill()
                self.counts["kills of a worker"] += 1
                self.count_orphans(tree)
                return True
        return False

    def count_orphans(self, processes: set[psutil.Process]) -> None:
        deadline = time.monotonic() + 20
        while (living := list(filter(trees.is_alive, processes))) and time.monotonic() < deadline:
            time.sleep(0.01)
        self.counts["orphans"] += len(living)
        for process in living:
            trees.end_tree(process.pid)

    def inspect(self) -> list[ft.Trial]:
        with ft.Study(store=self.store, retries=1000) as study:
            trials = study.trials
        values = {trial.number: trial.value for trial in trials if trial.state == "complete"}
        for trial in trials:
            if trial.state not in ("complete", "interrupted", "running"):
                raise SystemExit(f"trial {trial.number} is {trial.state}: {trial.traceback or trial.reason}")
        self.counts["lost"] += len(self.acknowledged.items() - values.items())
        self.counts["left running"] += sum(trial.state == "running" for trial in trials)
        return trials

    def finish(self) -> None:
        budget = len(self.inspect()) + 2
        with self.launch(budget) as driver:
            self.note(driver.stdout.read())
        self.await_end(driver, 0)
        trials, steps = self.inspect(), list(range(1, STEPS + 1))
        self.counts["trials"], self.counts["acknowledged"] = len(trials), len(self.acknowledged)
        self.counts["wrong"] = abs(len(trials) - budget) + sum(
            trial.state != "complete"
            or trial.value != sum(steps) + trial.config["x"]
            or trial.curve.steps.tolist() != steps
            for trial in trials
        )


def besiege(store: str, folder: Path, kills: int, seed: int) -> Counter:
    siege = Siege(store, folder, seed)
    while kills:
        kills -= siege.kill_until_the_driver_dies(kills)
        siege.inspect()
    siege.finish()
    return siege.counts


def main() -> None:
    parser = harness.parser(__doc__)
    parser.add_argument(
        "--kills", type=int, default=200, help="with SQLite; PostgreSQL gets a quarter as many"
    )
    parser.add_argument("--seed", type=int, default=0)
    parser.add_argument("--store", help="try this new store alone, and print the counts as JSON")
    options = parser.parse_args()
    logging.getLogger("foretune").setLevel(logging.ERROR)
    with tempfile.TemporaryDirectory() as name, contextlib.ExitStack() as stack:
        if options.store:
            stores = {"": options.store}
        else:
            stores = {
                "SQLite": f"{name}/runs.db",
                "PostgreSQL": stack.enter_context(postgresql.serving()).url,
            }
        trees.adopt_orphans()  # after the server has started, which is no orphan of a search
        stack.callback(trees.end_descendants)
        results = {
            kind: besiege(
                store, Path(name), options.kills // (4 if kind == "PostgreSQL" else 1), options.seed
            )
            for kind, store in stores.items()
        }
    if options.store:
        print(json.dumps(results[""]))
        return
    names = {
        "kills of a worker": "Kills of a worker or one of its keepers",
        "kills of the driver": "Kills of the driver or its process group",
        "trials": "Trials",
        "acknowledged": "Trials that a driver had announced as finished",
        "lost": "Finished trials lost",
        "left running": "Trials left running",
        "orphans": "Orphan processes",
        "wrong": "Trials missing, or with a wrong curve or value",
        "errors": "Drivers that ended with an error",
    }
    rows = [[words, *(counts[key] for counts in results.values())] for key, words in names.items()]
    harness.write_section("workers-kills", harness.table(["", *results], rows))


if __name__ == "__main__":
    main()
