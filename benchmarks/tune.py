"""What `foretune tune` adds to a trial, and how fast it reads output.

python -m benchmarks.tune
"""

import json
import subprocess
import sys
import tempfile
import time
from functools import partial

from benchmarks import harness
from benchmarks.clocks import wall_seconds

TRIALS = 200
MEGABYTES = 500
FLOODS = {
    "Text with no newline": "yes x | tr -d '\\n'",
    "Lines of other numbers": "yes 'DEBUG rank=3 queue=17 loading shard 12 of 64'",
    "Lines of the objective": "yes 'loss=0.75 acc=0.5'",
}


def seconds_for(script: str, trials: int) -> float:
    """The whole command's time, in a new folder."""
    options = ["-p", "x=uniform(0,1)", "--minimize", "loss", "--sampler", "random", "--trials", str(trials)]
    with tempfile.TemporaryDirectory() as folder:
        began = time.perf_counter()
        done = subprocess.run(
            [sys.executable, "-m", "foretune", "tune", *options, "--json", "--", "sh", "-c", script],
            cwd=folder,
            capture_output=True,
            check=True,
        )
        seconds = time.perf_counter() - began
    assert json.loads(done.stdout)["states"] == {"complete": trials}
    return seconds


def bare_seconds(script: str, times: int) -> float:
    run = partial(subprocess.run, ["sh", "-c", script], stdout=subprocess.DEVNULL, check=True)
    return sum(wall_seconds(run) for _ in range(times))


def main() -> None:
    harness.parser(__doc__).parse_args()
    result = "echo; echo loss={x}"
    start = min(seconds_for(result, 1) for _ in range(3))
    each = (seconds_for(result, TRIALS + 1) - start - bare_seconds(result, TRIALS)) / TRIALS
    rows = [("Starting, and one trial", f"{start:.2f} s"), ("Added to each trial", f"{each * 1e3:.1f} ms")]
    for name, flood in FLOODS.items():
        script = f"{flood} | head -c {MEGABYTES}000000"
        seconds = seconds_for(f"{script}; {result}", 1) - start
        rows.append((name, f"{MEGABYTES / seconds:.0f} MB/s"))
    method = (
        f"`python -m benchmarks.tune`, on {harness.machine()}: {TRIALS} trials of a shell script that "
        "prints one value, with one worker, random search and SQLite, less the script's own time; and "
        f"{MEGABYTES} MB of standard output in one trial."
    )
    harness.write_section("tune-overhead", f"{harness.table(('', 'Measured'), rows)}\n\n{method}")


if __name__ == "__main__":
    main()
