"""What a study costs besides its sampler, beside Optuna and Rustuna: import, memory, writing and loading.

python -m benchmarks.store
"""

import gc
import os
import subprocess
import sys
import tempfile
from pathlib import Path

import optuna
import rustuna
import sqlalchemy

import foretune as ft
from benchmarks import harness
from benchmarks.clocks import Work, wall_seconds
from benchmarks.search.tuners import peer_study
from benchmarks.services import postgresql

NAMES = [f"x{index}" for index in range(10)]
SPACE = {name: ft.Float(0, 1) for name in NAMES}
LOADED = 10_000

MEMORY = """
import foretune as ft
study = ft.Study({f"x{index}": ft.Float(0, 1) for index in range(10)}, sampler="random")
study.optimize(lambda run: run.config["x0"], 100_000)
print(next(line.split()[1] for line in open("/proc/self/status") if line.startswith("VmHWM")))
"""


def seconds(work: Work) -> float:
    gc.collect()
    return wall_seconds(work)


def start_up(code: str) -> float:
    program = f"import time; start = time.perf_counter(); {code}; print(time.perf_counter() - start)"
    # With bytecode cached, as it is in an installed package.
    environment = os.environ | {
        "PYTHONDONTWRITEBYTECODE": "",
        "PYTHONPYCACHEPREFIX": str(harness.WORK / "bytecode"),
    }
    return min(
        float(subprocess.check_output([sys.executable, "-c", program], env=environment)) for _ in range(7)
    )


def ours(run) -> float:
    return sum(run.config.values())


def theirs(trial) -> float:
    return sum(trial.suggest_float(name, 0, 1) for name in NAMES)


def optuna_study(storage=None):
    return optuna.create_study(storage=storage, study_name="s", sampler=optuna.samplers.RandomSampler())


def rustuna_study(storage=None):
    return peer_study("rustuna random", None, storage=storage)


def trials_a_second(study, function, trials: int) -> float:
    return trials / seconds(lambda: study.optimize(function, trials))


def our_reports(path: Path, before: int, reports: int) -> float:
    """Under the default stopper, in a run too long to reach a forecast; the last sync is included."""
    steps = 10**9
    study = ft.Study(SPACE, steps=steps, store=path, sampler="random")
    for _ in range(3):
        study.add(dict.fromkeys(NAMES, 0), curve=ft.Curve([0, steps], {"value": [3, 2]}))
    run = study.ask()
    for _ in range(before):
        run.report(value=1.0)
    run.link.flush()
    return reports / seconds(lambda: ([run.report(value=1.0) for _ in range(reports)], study.interrupt(run)))


def optuna_reports(path: Path, reports: int) -> float:
    trial = optuna_study(f"sqlite:///{path}").ask()
    return reports / seconds(lambda: [trial.report(1.0, step) for step in range(reports)])


def load_times() -> tuple[float, float]:
    """The files are filled on the first run, which takes a few minutes, and kept."""
    store = harness.WORK / f"foretune-{ft.__version__}-{LOADED}.db"
    with ft.Study(SPACE, store=store, sampler="random") as study:
        if len(study.trials) < LOADED:
            study.optimize(ours, LOADED)
    kept = harness.WORK / f"optuna-{optuna.__version__}-{LOADED}.db"
    if not kept.exists():
        fill_optuna(kept)
    return (
        seconds(lambda: ft.Study(store=store, sampler="random").trials),
        seconds(
            lambda: optuna.load_study(study_name="s", storage=f"sqlite:///{kept}").get_trials(deepcopy=False)
        ),
    )


def fill_optuna(path: Path) -> None:
    draft = path.with_suffix(".part")
    draft.unlink(missing_ok=True)
    storage = optuna.storages.RDBStorage(f"sqlite:///{draft}")
    storage.engine.dispose()
    sqlalchemy.event.listen(storage.engine, "connect", lambda link, _: link.execute("PRAGMA synchronous=OFF"))
    source = optuna_study()
    source.optimize(theirs, LOADED)
    optuna_study(storage).add_trials(source.trials)
    draft.rename(path)


def main() -> None:
    harness.parser(__doc__).parse_args()
    optuna.logging.set_verbosity(optuna.logging.WARNING)
    harness.WORK.mkdir(exist_ok=True)
    rows = []

    def row(what: str, unit: str, foretune: float, **peers: float) -> None:
        for peer, figure in peers.items():
            ratio = foretune / figure if unit == "/s" else figure / foretune
            shown = [f"{number:,.0f} {unit}" for number in (foretune, figure)]
            rows.append([what, shown[0], peer.replace("_", " "), shown[1], f"{ratio:.1f}x"])

    row(
        "Import, and make a study",
        "ms",
        1e3 * start_up("import foretune as ft; ft.Study({'x': ft.Float(0, 1)})"),
        Optuna=1e3 * start_up("import optuna"),
    )
    row(
        "Trials in memory",
        "/s",
        trials_a_second(ft.Study(SPACE, sampler="random"), ours, 10_000),
        Optuna=trials_a_second(optuna_study(), theirs, 1000),
        Rustuna=trials_a_second(rustuna_study(), theirs, 10_000),
    )
    with tempfile.TemporaryDirectory(dir=harness.WORK) as name:
        folder = Path(name)
        journal = rustuna.storages.JournalFileStorage(str(folder / "rustuna.log"))
        row(
            "Trials on disk",
            "/s",
            trials_a_second(ft.Study(SPACE, store=folder / "trials.db", sampler="random"), ours, 2000),
            Optuna_SQLite=trials_a_second(optuna_study(f"sqlite:///{folder}/optuna.db"), theirs, 60),
            Rustuna_journal=trials_a_second(rustuna_study(journal), theirs, 500),
        )
        peer = optuna_reports(folder / "optuna-reports.db", 500)
        row("Reports 100 to 20,100", "/s", our_reports(folder / "early.db", 100, 20_000), Optuna_SQLite=peer)
        row(
            "Reports 100,000 to 120,000",
            "/s",
            our_reports(folder / "late.db", 100_000, 20_000),
            Optuna_SQLite=peer,
        )
        foretune, peer = load_times()
        row(f"Load {LOADED:,} trials", "ms", 1e3 * foretune, Optuna_SQLite=1e3 * peer)
    with postgresql.serving() as server, ft.Study(SPACE, store=server.url, sampler="random") as study:
        peer_url = server.url.replace("postgresql:", "postgresql+psycopg:")
        row(
            "Trials on a server",
            "/s",
            trials_a_second(study, ours, 500),
            Optuna_PostgreSQL=trials_a_second(optuna_study(peer_url), theirs, 30),
        )
    megabytes = int(subprocess.check_output([sys.executable, "-c", MEMORY])) / 1024
    text = (
        f"{harness.table(['', 'foretune', 'Peer', 'Its figure', 'Our speed'], rows)}\n\n"
        f"A process with 100,000 trials in memory peaks at {megabytes:.0f} MB. "
        f"Measured on {harness.machine()}, with Optuna {optuna.__version__}."
    )
    harness.write_section("store-costs", text)


if __name__ == "__main__":
    main()
