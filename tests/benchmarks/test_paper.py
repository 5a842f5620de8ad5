import re
from functools import partial

import numpy as np
import pytest
from scipy import stats

import foretune as ft
from benchmarks import harness
from benchmarks.paper import claims, searches, verdicts
from benchmarks.paper.__main__ import main

NOISE = np.array([0.002, -0.001, 0, -0.001])


def result(test, lr=(1, 1, 1), weight_decay=(1, 1, 1), noise=NOISE):
    controls = {"lr": [None, *lr], "weight_decay": [None, *weight_decay]}
    return {"used": 0, "runs": [{"test": np.add(test, shift), "controls": controls} for shift in noise]}


def test_a_gain_has_the_interval_of_the_paired_t_test():
    ours, theirs = np.random.default_rng(0).normal(50, 1, (2, 4))
    expected = 100 * np.array(stats.ttest_rel(ours, theirs).confidence_interval(0.9)) / theirs.mean()
    found = verdicts.gain(ours, theirs)
    assert (found.low, found.high) == pytest.approx(expected)


def test_the_interval_of_a_ratio_of_spreads_covers_the_truth():
    pairs = np.random.default_rng(0).normal(size=(400, 2, 4)) * [[3], [1]]
    ratios = [verdicts.spread_ratio(*pair) for pair in pairs]
    assert np.mean([ratio.low < 3 < ratio.high for ratio in ratios]) == pytest.approx(0.9, abs=0.04)


@pytest.mark.parametrize(("level", "share"), [(0, 0), (2, 0.125), (5, 0.625), (9, 1)])
def test_the_time_to_a_level_is_that_of_the_first_crossing(level, share):
    assert claims.share_to_reach(np.array([0, 4, 2, 8, 3]), level) == share


def test_the_verdicts_follow_the_data():
    results = {
        ("lm1b", "simple"): result([0, 0.3, 0.4, 0.4], lr=(1, 4, 2), weight_decay=(1, 2, 3)),
        ("lm1b", "human"): result([0, 0.1, 0.3, 0.5], noise=-NOISE),
        ("lm1b", "ppo"): result([0, 0.1, 0.3, 0.4], noise=20 * NOISE),
    }
    rows = [line.split(" | ") for line in claims.claims_by_task(results, {}, {}).splitlines() if line]
    found = {row[0].removeprefix("| "): row[3].split(":")[0].strip("*") for row in rows}
    expected = {
        'SimPLe matches or beats "human"': "did not hold",
        "SimPLe beats PPO": "not shown",
        'SimPLe converges faster than "human"': "held",
        "The same, by time to a level": "did not hold",
        "PPO is less stable than SimPLe": "held",
        "SimPLe's rate warms up, then decays": "held",
        "Its weight decay is high early": "did not hold",
        "Its dropout rises": "",
        "SimPLe matches or beats PBT": "not run",
    }
    assert {claim: found[claim] for claim in expected} == expected


def test_the_commands_show_a_toy_search_as_far_as_it_has_come(tmp_path, monkeypatch, capsys):
    (tmp_path / "text.txt").write_text("\n".join(f"{n} times 7 is {7 * n}" for n in range(200)))
    page = tmp_path / "benchmarks.md"
    page.write_text(re.sub(r"(?s)(<!-- ([\w-]+) -->).*?(<!-- /\2 -->)", r"\1\3", harness.PAGE.read_text()))
    monkeypatch.setattr(harness, "PAGE", page)
    monkeypatch.setattr(harness, "IMAGES", tmp_path)
    monkeypatch.setattr(ft, "load_task", partial(ft.load_task, steps=2, intervals=2))
    options = ["--finished", "--runs", "16", "--folder", str(tmp_path), "--lm1b", str(tmp_path)]
    with pytest.raises(SystemExit, match="1"):
        main(["all", *options])
    assert "nothing is finished for table1, figure1" in capsys.readouterr().err

    scale = searches.Scale(tmp_path, {"lm1b": tmp_path}, runs=16)
    results = searches.results(scale, [("lm1b", "ppo"), ("lm1b", "human")])
    main(["table1", "figure1", "figure7", "claims", *options])
    accuracy = 100 * np.mean([run["test"][-1] for run in results["lm1b", "ppo"]["runs"]])
    assert f"| PPO | 16 | {accuracy:.1f} (" in page.read_text()
    assert "| LM1B | 12 | " in page.read_text()  # PPO's runs after the pilot and the batch that SimPLe shares
    assert {path.name for path in tmp_path.glob("*.png")} == {"paper-figure1.png", "paper-figure7.png"}
