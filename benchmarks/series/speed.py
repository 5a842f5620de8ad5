"""Time and peak memory of fitting and sampling, in both layouts at the same size, on one thread.

python -m benchmarks.series.speed
"""

import statistics
from functools import partial

import torch

from benchmarks import harness
from benchmarks.clocks import peak_bytes, wall_seconds
from benchmarks.series.corpus import load_corpus
from foretune.forecasting.series import SeriesData, SeriesForecaster

PAPER_SIZE = {"layers": 3, "width": 256, "heads": 4}
CASES = (  # title, size, curves
    ("2 layers, width 48 (default)", {}, 1),
    ("2 layers, width 48 (default)", {}, 128),
    ("2 layers, width 48 (default)", {}, 1000),
    ("3 layers, width 256 (the paper's)", PAPER_SIZE, 128),
)


def sampling_row(data: SeriesData, title: str, size: dict, count: int) -> list[str]:
    """The weights do not sway the time, so none are fitted."""
    times = []
    for layout in ("interval", "paper"):
        forecaster = SeriesForecaster.fit(data, layout=layout, updates=0, calibration=0, held_out=0, **size)
        sample = partial(forecaster.simulate, data.controls[0], samples=count)
        times.append(statistics.median(wall_seconds(sample) for _ in range(5)))
    return [title, f"{count:,}", *(f"{1000 * t:,.1f}" for t in times), f"{times[1] / times[0]:.1f}x"]


def main() -> None:
    harness.parser(__doc__).parse_args()
    torch.set_num_threads(1)
    data = load_corpus()
    rows = [sampling_row(data, *case) for case in CASES]
    few, many = (wall_seconds(partial(SeriesForecaster.fit, data[:runs])) for runs in (48, 512))
    forecaster = SeriesForecaster.fit(data, updates=0, calibration=0)
    bulk = wall_seconds(partial(forecaster.simulate, data.controls[:1000], samples=50))
    peak = peak_bytes() / 2**20
    header = ["Size", "Curves", "Default layout, ms", "Paper's layout, ms", "Ratio"]
    text = (
        f"{harness.table(header, rows)}\n\nWith default settings, calibration included, "
        f"a fit takes {few:.0f} s on 48 runs and {many:.0f} s on 512. "
        f"Sampling 50,000 curves takes {bulk:.1f} s. "
        f"Peak memory over all of this: {peak:,.0f} MB.\n\nMachine: {harness.machine()}, one thread."
    )
    harness.write_section("series-speed", text)


if __name__ == "__main__":
    main()
