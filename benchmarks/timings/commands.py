"""Cases for the commands, each in a new process, start-up included."""

from pathlib import Path

from benchmarks.timings import inputs
from benchmarks.timings.measuring import Row, case

TORCH = "`import torch`", ["-c", "import torch"]
_FIRST_ANSWERS = """
from urllib.request import ProxyHandler, build_opener
from benchmarks.services.browser import dashboard
with dashboard("runs.db") as (url, _):
    for path in ("state", "table", "figure/curves", "figure/best"):
        build_opener(ProxyHandler({})).open(f"{url.rstrip('/')}/api/{path}").read()
"""


def foretune(line: str, *more: str) -> list[str]:
    return ["-m", "foretune", *line.split(), *more]


@case(1, "", small=None, large=False)
def start_up(_):
    from typer.main import get_command

    from foretune.cli.app import app

    yield Row("`import foretune`", ["-c", "import foretune"], "Rustuna", ["-c", "import rustuna"])
    first_trial = "import foretune as ft; ft.Study({'x': ft.Float(0, 1)}).optimize(lambda run: 0, 1)"
    theirs = "import optuna; optuna.create_study().optimize(lambda t: t.suggest_float('x', 0, 1), 1)"
    yield Row("A program that runs one trial", ["-c", first_trial], "Optuna", ["-c", theirs])
    optuna_help = ["-c", "from optuna.cli import main; main()", "--help"]
    yield Row("`foretune --help`", foretune("--help"), "Optuna", optuna_help)
    for name in get_command(app).commands:
        yield Row(f"`{name} --help`", foretune(f"{name} --help"))


@case(100, "columns, 2,000 rows", small=5)
def wide_log(columns):
    inputs.log_table(2000, columns).write_csv("wide.csv")
    polars = ["-c", "import polars; polars.read_csv('wide.csv')"]
    yield Row("`foretune inspect`", foretune("inspect wide.csv"), "Polars", polars)
    yield Row("`foretune forecast`", foretune("forecast wide.csv"), *TORCH)


@case(50, "logs", small=3)
def many_logs(runs):
    folder = inputs.log_folder(runs)
    inputs.log_table(100).write_csv("run.csv")
    yield Row("`foretune inspect` of a folder", foretune(f"inspect {folder}"))
    yield Row("`foretune pool`", foretune(f"pool {folder} --out pool.parquet"), once=True)
    yield Row(
        "`forecast --context --plot`", foretune(f"forecast run.csv --context {folder} --plot a.png"), *TORCH
    )
    yield Row(
        "`foretune fine-tune`, two updates", foretune(f"fine-tune {folder} --out tuned --updates 2"), *TORCH
    )


@case(500, "trials of 25 points", small=20)
def store(trials):
    inputs.stored_study(trials).close()
    yield Row("`foretune show`", foretune("show runs.db"))
    yield Row("`show --importance`", foretune("show runs.db --importance"))
    yield Row("`foretune export`", foretune("export runs.db"))
    yield Row("`export --curves --json`", foretune("export runs.db --curves --json"))
    yield Row("`export --out report.html`", foretune("export runs.db --out report.html"), once=True)
    yield Row("`foretune dashboard`: start, a table, two figures, end", ["-c", _FIRST_ANSWERS])


@case(30, "trials of a shell script", small=4)
def tune(trials):
    Path("train.sh").write_text('for i in 1 2 3 4 5 6 7 8; do echo "epoch=$i val_loss=$1"; done\n')
    options = (
        f"-p lr=log(1e-4,1) --minimize val_loss --trials {trials} --seed 0 --sampler tpe --stopper median"
    )
    yield Row(
        "`foretune tune`, TPE and the median rule",
        foretune(f"tune {options} -- sh train.sh {{lr}}"),
        once=True,
    )


@case(2000, "lines of output, 4 trials", small=20)
def talkative_program(lines):
    rows = inputs.log_table(lines).fill_null(strategy="backward").drop_nulls().to_dicts()
    Path("output.txt").write_text(
        "".join(" ".join(f"{k}={v:g}" for k, v in row.items()) + "\n" for row in rows)
    )
    line = "tune -p lr=log(1e-4,1) --minimize val_loss --trials 4 --seed 0 --stopper none -- sh -c"
    yield Row("`foretune tune`", foretune(line, "cat output.txt # {lr}"), once=True)


@case(32, "runs", small=None)
def learn(runs):
    Path("job.py").write_text("from benchmarks.timings.inputs import LIVE as space, controlled as train\n")
    line = f"learn job.py:train --minimize val_loss --steps 1000 --runs {runs}"
    yield Row("`foretune learn`, with its report", foretune(line), once=True)


@case(160, "real runs", small=32, large=False)
def demo(runs):
    yield Row("`foretune demo`", foretune(f"demo --runs {runs}"), once=True)
