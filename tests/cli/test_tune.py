import json
import os
import pty
import shlex
import signal
import subprocess
import sys
import time
from contextlib import suppress
from pathlib import Path

import psutil
import pytest
from sqlalchemy import make_url
from typer.testing import CliRunner

import foretune as ft
from foretune.cli.app import app

BASIC = "-p 'x=uniform(0,1)' --minimize loss --store s.db"
pytestmark = pytest.mark.usefixtures("in_scratch")


def tune(line, *words):
    return CliRunner().invoke(app, ["tune", *shlex.split(line), *words], catch_exceptions=False)


def start(line, *words, **options):
    return subprocess.Popen([sys.executable, "-m", "foretune", "tune", *shlex.split(line), *words], **options)


def trials():
    with ft.Study(store="s.db") as study:
        return study.trials


def wait_for(condition):
    deadline = time.monotonic() + 60
    while not condition():
        assert time.monotonic() < deadline
        time.sleep(0.02)


def are_gone(file):
    for pid in Path(file).read_text().split():
        with suppress(psutil.NoSuchProcess):
            if psutil.Process(int(pid)).status() != psutil.STATUS_ZOMBIE:
                return False
    return True


def test_a_script_is_tuned_and_resumed_and_a_changed_command_starts_anew():
    Path("train.sh").write_text('echo "epoch=1 val_loss=9"; echo "epoch=2 val_loss=$2"; echo ran >> count')
    line = "--param 'lr=log(1e-5,1)' --minimize val_loss --workers 2 --json --trials {}"
    line += " -- sh train.sh --lr {{lr}}"
    first = json.loads(tune(line.format(3)).stdout)
    again = json.loads(tune(line.format(4)).stdout)
    assert (first["trials"], again["trials"], Path("count").read_text().count("ran")) == (3, 4, 4)
    assert all(trial["value"] == trial["config"]["lr"] for trial in again["top"])
    assert float(again["best_command"][-1]) == again["best"]["value"]
    for trial in again["top"]:
        folder = Path(again["folder"], str(trial["number"]))
        assert json.loads((folder / "parameters.json").read_text()) == trial["config"]
        assert (folder / "stdout").read_text().startswith("epoch=1 val_loss=9\n")
    other = json.loads(tune(line.format(1), "--epochs=2").stdout)
    assert (other["trials"], other["store"] != again["store"]) == (1, True)

    before = Path(again["store"]).read_bytes()
    with pytest.raises(ft.UsageError, match=r"results of `sh train\.sh.*--epochs=2.*--accept-change"):
        tune(f"--store {again['store']} -p 'n=int(1,2)' {line.format(4)}", "--epochs=2", "{n}")
    assert Path(again["store"]).read_bytes() == before
    Path("train.sh").write_text("# edited")
    assert "train.sh changed after trial 3" in tune(line.format(4)).stderr


def test_a_dry_run_shows_commands_and_writes_nothing(tmp_path):
    line = (
        "-p 'o=choice(a,b c)' -p 'm=int(1,1) if o=a' -p amp=flag --minimize loss --dry-run -- echo {options}"
    )
    assert sorted(tune(line).stdout.splitlines()) == [
        "echo --o 'b c'",
        "echo --o 'b c' --amp",
        "echo --o a --m 1",
        "echo --o a --m 1 --amp",
    ]
    assert list(tmp_path.iterdir()) == []


def test_a_value_is_one_argument_and_never_code():
    value = "a b; $(touch owned) `touch owned` {x}"
    Path("t.sh").write_text('printf %s "$1" > got; echo loss=$#')
    tune("--minimize loss --store s.db -p", f"x=choice('{value}')", "--", "sh", "t.sh", "{x}")
    assert (Path("got").read_text(), trials()[0].value, Path("owned").exists()) == (value, 1, False)


@pytest.mark.parametrize("source", ["output", "log"])
def test_a_program_that_buffers_is_stopped_gracefully_then_by_force(source):
    Path("t.pl").write_text("""
        $SIG{TERM} = sub { open(my $f, ">", "warned"); print "x" x 200000 };
        open(my $pids, ">", "pids"); print $pids "$$ "; close $pids;
        system("setsid sleep 300 & echo \\$! >> pids");
        open(my $log, ">", "$ARGV[0]/log.csv"); print $log "step,loss\\n1,2\\n2,nan\\n"; close $log;
        print "step=1 loss=2\\nstep=2 loss=nan\\n";
        sleep 300 while 1;
    """)
    log = "--log {folder}/log.csv" * (source == "log")
    with pytest.raises(ft.UsageError, match="no trial is complete"):
        tune(f"{BASIC} {log} --trials 1 --grace 1 --trial-time 60 -- perl t.pl {{folder}} {{x}}")
    assert [(trial.state, trial.curve.last_step) for trial in trials()] == [("diverged", 2)]
    assert Path("warned").exists()
    assert are_gone("pids")


def test_forecasts_stop_an_unchanged_script_that_counts_parts_of_an_epoch():
    Path("t.pl").write_text("""
        $bad = $ENV{FORETUNE_TRIAL} == 3;
        for $n (1 .. ($bad ? 10 : 20)) {
            $loss = 1 + $ARGV[0] / 10 + 1 / $n + 3 * $bad;
            printf "{'eval_loss': '%.4g', 'epoch': '%.4g'}\\n", $loss, $n / 20;
        }
        sleep 300 if $bad;
    """)
    line = "-p 'x=uniform(0,1)' --minimize eval_loss --store s.db --seed 0 --trials 4 --trial-time 100"
    tune(f"{line} -- perl t.pl {{x}}")
    assert [trial.state for trial in trials()] == ["complete"] * 3 + ["stopped"]
    assert 3 < trials()[3].forecast < 5


def test_a_time_limit_ends_the_whole_tree():
    Path("t.sh").write_text("(setsid sleep 300 & echo $! $$ > pids); sleep 300")
    with pytest.raises(ft.UsageError, match="no trial is complete"):
        tune(f"{BASIC} --trials 1 --trial-time 1 -- sh t.sh {{x}}")
    assert trials()[0].state == "failed"
    assert are_gone("pids")


RESUMES = """
if [ -e "$1/checkpoint" ]; then echo "epoch=3 loss=1"; exit; fi
echo "epoch=1 loss=3"; echo "epoch=2 loss=2"; touch "$1/checkpoint"
"""


@pytest.mark.parametrize("how", [signal.SIGINT, signal.SIGTERM, signal.SIGKILL])
def test_an_ended_search_leaves_no_orphan_and_goes_on_from_the_checkpoint(how):
    Path("t.sh").write_text(RESUMES + "(setsid sleep 300 & echo $! $$ > new; mv new pids); sleep 300")
    line = f"{BASIC} --trials 1 -- sh t.sh {{folder}} {{x}}"
    with start(line, preexec_fn=lambda: signal.signal(signal.SIGINT, signal.default_int_handler)) as driver:
        try:
            wait_for(lambda: Path("pids").exists() and len(trials()[0].curve) == 2)
        finally:
            driver.send_signal(how)
    assert driver.returncode == (-9 if how == signal.SIGKILL else 130)
    wait_for(lambda: are_gone("pids"))
    tune(line)
    assert [(trial.state, trial.curve.steps.tolist()) for trial in trials()] == [("complete", [1, 2, 3])]


def test_a_killed_program_is_retried_in_its_folder():
    Path("t.sh").write_text(RESUMES + 'echo its own > "$1/config.json"; kill -9 $$')
    tune(f"{BASIC} --trials 1 -- sh t.sh {{folder}} {{x}}")
    assert [(trial.state, trial.deaths, trial.value) for trial in trials()] == [("complete", 1, 1)]
    assert [file.read_text() for file in Path().rglob("config.json")] == ["its own\n"]


def test_a_retry_from_epoch_zero_keeps_no_point_of_the_first_attempt():
    Path("t.sh").write_text("""
        if [ -e tried ]; then echo "epoch=0 loss=3"; echo "epoch=1 loss=2"; exit; fi
        echo "epoch=0 loss=7"; touch tried; kill -9 $$
    """)
    tune(f"{BASIC} --trials 1 -- sh t.sh {{x}}")
    assert [(point.step, point.metrics["loss"]) for point in trials()[0].curve] == [(0, 3), (1, 2)]


@pytest.mark.parametrize(
    ("script", "named"),
    [
        ("echo hello", "printed no metric; print a line such as loss="),
        ("echo train_loss=1 acc=2", "never gave 'loss'.*train_loss, acc"),
        ("echo loss=1; echo 'no such option' >&2; exit 2", r"first 5 .* status 2 \(no such option\)"),
    ],
)
def test_a_broken_script_ends_the_search_and_costs_nothing_once_mended(script, named):
    Path("t.sh").write_text(script)
    with pytest.raises(ft.UsageError, match=named):
        tune(f"{BASIC} --trials 6 -- sh t.sh {{x}}")
    Path("t.sh").write_text("echo loss=$1")
    tune(f"{BASIC} --trials 6 -- sh t.sh {{x}}")
    assert [trial.state for trial in trials()] == ["complete"] * 6


@pytest.mark.parametrize(
    ("line", "named"),
    [
        ("--trials 1 -- no-such-program {x}", "no program"),
        ("--trials 1 --store notes.txt -- echo {x}", "not a foretune store"),
        ("-- echo {x}", "--trials"),
        ("--trials 1 --sampler tpee -- echo {x}", "tpee"),
        ("--trials 1 --false-stops 2 -- echo {x}", "false.stops"),
        ("--trials 1 --workers 0 -- echo {x}", "--workers"),
        ("--trials 1 --workers 2 --log log.csv -- echo {x}", "could all write"),
        ("--trials 1 --workers 2 --log {here}/log.csv -- echo {x}", "could all write"),
        ("--trials 1 --workers 2 -p a=flag --log {a}.csv -- echo {x} {a}", "could all write"),
        ("--trials 1 --workers 2 --rerun 2 --log {x}.csv -- echo {x}", "could all write"),
        ("--trials 1 -p 'y=log(0,1)' -- echo {x} {y}", "'y'"),
        ("--trials 1 --start z=1 -- echo {x}", "'z'"),
        ("--trials 1 absent.toml", "absent.toml"),
        ("--trials 1 echo --lr {x}", "--lr.*put -- before the program"),
        ("--trials 1 echo {x} --seed {seed}", "--seed.*put -- before the program"),
    ],
)
def test_a_mistake_is_named_and_touches_no_file(line, named, tmp_path):
    Path("notes.txt").write_text("keep these notes")
    with pytest.raises(ft.UsageError, match=named):
        tune(f"{BASIC} {line}")
    assert {path.name: path.read_text() for path in tmp_path.iterdir()} == {"notes.txt": "keep these notes"}


def test_no_password_is_shown_or_kept(tmp_path, monkeypatch):
    monkeypatch.setenv("PGPASSWORD", "first-secret")
    Path("t.sh").write_text('env; echo loss=1; echo "$@ $PGPASSWORD" >&2; exit $FORETUNE_TRIAL')
    line = f"{BASIC} --trials 2 -- sh t.sh {{x}} postgresql://me:second-secret@127.0.0.1/data"
    said = tune(line).output + tune(f"--dry-run {line}").output + tune(f"--json {line}").output
    kept = b"".join(path.read_bytes() for path in tmp_path.rglob("*") if path.is_file()).decode("latin-1")
    assert "me:***" in said
    assert "PGPASSWORD=***" in kept
    assert "t-secret" not in said + kept
    assert "d-secret" not in said + kept


def test_a_printed_password_is_no_metric():
    Path("t.sh").write_text("echo postgresql://me:a!hidden@db.local:5432/runs DB_PASSWORD=8675309 loss=1")
    best = json.loads(tune(f"{BASIC} --trials 1 --json -- sh t.sh {{x}}").stdout)["best"]
    assert best["metrics"] == {"loss": 1}


def test_a_postgresql_store_resumes_and_keeps_its_password(postgresql_url, tmp_path):
    url = make_url(postgresql_url)
    url = url.set(username=url.username or "postgres", password=url.password or "third-secret")
    address = url.render_as_string(hide_password=False)
    line = f"-p 'x=uniform(0,1)' --minimize loss --json --store '{address}' --more 1 -- echo loss={{x}}"
    first, second = tune(line, address), tune(line, address)
    assert json.loads(second.stdout)["states"] == {"complete": 2}
    kept = "".join(path.read_text() for path in tmp_path.rglob("*") if path.is_file())
    assert "loss=" in kept
    with ft.Study(store=address) as study:
        assert url.password not in first.output + second.output + kept + repr(study.metadata)


def test_a_terminal_gets_a_table_and_workers_share_the_gpus():
    ours, theirs = pty.openpty()
    line = f"{BASIC} --trials 2 --workers 2 --threads 3 -- sh -c"
    script = "echo gpu=$CUDA_VISIBLE_DEVICES threads=$OMP_NUM_THREADS loss={x}; sleep 0.5"
    environment = os.environ | {"TERM": "xterm", "CUDA_VISIBLE_DEVICES": "4,5"}
    with start(line, script, stderr=theirs, stdout=subprocess.DEVNULL, env=environment):
        os.close(theirs)
        shown = b""
        with suppress(OSError), open(ours, "rb", buffering=0) as terminal:
            while data := terminal.read(4096):
                shown += data
    assert b"2 of 2 trials: 2 " in shown
    assert b"forecast" in shown
    assert {(t.curve.last("gpu"), t.curve.last("threads")) for t in trials()} == {(4, 3), (5, 3)}


STEERED = """
import torch, foretune as ft
weight = torch.nn.Parameter(torch.ones(1))
optimizer = torch.optim.SGD([weight], lr=0.5)
run = ft.steer(optimizer, steps=20, adapt=False)
for update in range(1, 21):
    weight.grad = torch.ones(1)
    optimizer.step()
    if update % 5 == 0:
        print(f"loss={weight.item():.2f}")
        run.report(loss=weight.item())
"""


def test_steer_joins_the_trial():
    Path("t.py").write_text(STEERED)
    tune("-p 'lr=log(1e-3,1e-2,live)' --minimize loss --store s.db --trials 1 --", sys.executable, "t.py")
    (trial,) = trials()
    steps, rates = trial.curve.control("lr")
    assert steps.tolist() == [5, 10, 15, 20]
    assert trial.config["lr"] / 2 < rates.max() <= trial.config["lr"]
    assert trial.value == pytest.approx(1 - 5 * rates.sum(), rel=1e-5)


JOINED = """
import os, foretune as ft
run = ft.current_run({"x": 7, "epochs": 4})
for epoch in range((run.load() or 0) + 1, run.config["epochs"] + 1):
    run.report(loss=run.config["x"] + epoch, step=epoch)
    run.save(epoch)
    if epoch == 2 and run.number is not None:
        os.kill(os.getpid(), 9)
print(len(run.curve), run.curve.last("loss"))
"""


def test_a_script_knows_the_range_of_its_live_parameters():
    script = "import foretune as ft; run = ft.current_run(); run.report(loss=sum(run.ranges['lr']))"
    tune("-p 'lr=log(1,2,live)' --minimize loss --store s.db --trials 1 --", sys.executable, "-c", script)
    assert trials()[0].value == 3


def test_the_current_run_works_in_a_trial_and_on_its_own(tmp_path):
    Path("t.py").write_text(JOINED)
    environment = os.environ | {"TMPDIR": str(tmp_path)}
    assert subprocess.check_output([sys.executable, "t.py"], env=environment) == b"4 11.0\n"
    tune(f"{BASIC} --trials 1 --env CONFIG={{config}} --", sys.executable, "t.py")
    (trial,) = trials()
    assert (trial.curve.steps.tolist(), trial.value) == ([1, 2, 3, 4], trial.config["x"] + 4)
