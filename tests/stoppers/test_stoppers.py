import math

import numpy as np
import pytest

import foretune as ft
from foretune.stoppers import ASHA, Hyperband, Median, Patience, Screen

STEPS = np.arange(100, 3001, 100)


def replay(curves, stopper="cautious", *, steps=3000, heed=True, **arguments):
    """Each curve is (steps, losses), or (steps, a dict of metrics and perhaps lr)."""

    def train(run):
        marks, columns = curves[run.number]
        columns = columns if isinstance(columns, dict) else {"loss": columns}
        for index, step in enumerate(marks):
            row = {name: values[index] for name, values in columns.items()}
            run.report(row, step=step, controls={"lr": row.pop("lr", None)})
            if heed and run.should_stop:
                break

    arguments = arguments or {"minimize": "loss"}
    study = ft.Study(
        {"x": ft.Float(0, 1)}, steps=steps, store=":memory:", sampler="random", stopper=stopper, **arguments
    )
    return study.optimize(train, len(curves)).trials


def falling(floor, steps=STEPS):
    return steps, floor + 100 / steps


GOOD = [falling(floor) for floor in (1.0, 0.99, 0.98, 0.97, 0.96)]


@pytest.mark.parametrize("stopper", ["auto", "none", "median"])
@pytest.mark.parametrize("bad", [math.nan, math.inf, 1e6])
def test_one_good_report_then_ruin_stops_that_run_and_no_other(stopper, bad):
    trials = replay([(STEPS, [0.1] + [bad] * 29), *GOOD], stopper)
    assert [trial.state for trial in trials] == ["diverged"] + ["complete"] * 5
    assert len(trials[0].curve) <= 4
    assert "loss" in trials[0].reason


@pytest.mark.parametrize(
    "start",
    [
        [math.nan],  # before any training
        [math.inf] * 3 + [1e30, 1e9],
        [5, math.inf, math.inf],
        [1e9],
        [5, 9000, 6000, 4000, 2000, 1000],
    ],
)
def test_a_wild_start_that_passes_is_no_divergence(start):
    steps, losses = np.arange(0, 3001, 100), [*start, *falling(0.9)[1]][:30]
    assert replay([*GOOD, (steps, [*losses, 0.9])], "none")[-1].state == "complete"


@pytest.mark.parametrize(
    "losses", [[math.inf] * 30, [math.nan] * 30, [1e9, 1] + [1e6] * 28, [1] + [1e6, 5e5, 2e6] * 10]
)
def test_a_wild_start_hides_no_divergence(losses):
    (trial,) = replay([(STEPS, losses)])
    assert (trial.state, len(trial.curve) <= 5) == ("diverged", True)


def test_a_run_that_leaves_on_reading_the_reason_is_stopped():
    def train(run):
        for loss in falling(3 if run.number == 5 else 1)[1]:
            run.report(value=loss)
            if run.stop_reason:
                break

    assert ft.Study({"x": ft.Float(0, 1)}, sampler="random").optimize(train, 6).trials[5].state == "stopped"


def test_a_spike_or_a_steady_rise_is_no_divergence():
    spike = falling(1)[1]
    spike[5:7] = 1e6
    assert [trial.state for trial in replay([(STEPS, spike), (STEPS, STEPS - 100.0)])] == ["complete"] * 2


@pytest.mark.parametrize("stopper", ["auto", "cautious", "median", "asha"])
@pytest.mark.parametrize("steps", [3000, None])
def test_runs_that_report_at_other_steps_are_compared_at_equal_progress(stopper, steps):
    odd = np.arange(97, 3000, 97)
    trials = replay([*GOOD, falling(3, odd), falling(0.95, odd)], stopper, steps=steps)
    assert [trial.state for trial in trials[-2:]] == ["stopped", "complete"]
    assert trials[-2].curve.last_step < 1000
    assert "loss" in trials[-2].reason


@pytest.mark.parametrize("stopper", ["auto", "cautious", "median", "asha"])
@pytest.mark.parametrize("place", [2, 3, 9, 20])
def test_one_noisy_evaluation_does_not_kill_a_good_run(stopper, place):
    losses = falling(0.7)[1]
    losses[place] += 5
    assert replay([*GOOD, (STEPS, losses)], stopper)[-1].state == "complete"


def test_caution_waits_for_the_decay_of_a_high_rate():
    def decaying(peak, floor, *, recorded=True):
        rates = peak * np.minimum((3000 - STEPS) / 600, 1)
        return STEPS, {"loss": floor + rates} | ({"lr": rates} if recorded else {})

    low = [decaying(0.1, floor) for floor in (1.0, 1.01, 1.02)]
    assert replay([*low, decaying(0.8, 0.9)])[-1].state == "complete"
    assert replay([*low, decaying(0.8, 0.9, recorded=False)])[-1].state == "stopped"
    assert replay([*low, decaying(0.1, 1.6)])[-1].state == "stopped"


def test_caution_rarely_loses_the_winner_of_noisy_crossing_curves():
    rng, lost, spent = np.random.default_rng(0), 0, []
    for _ in range(25):
        floors, powers = rng.exponential(0.5, (16, 1)), rng.uniform(0.4, 1.2, (16, 1))
        losses = floors + (STEPS / 100) ** -powers + rng.normal(0, 0.02, (16, 30))
        trials = replay([(STEPS, row) for row in losses])
        lost += trials[losses[:, -1].argmin()].state != "complete"
        spent += [len(trial.curve) / 30 for trial in trials]
    assert lost <= 1
    assert np.mean(spent) < 0.8


def test_a_run_that_ignores_the_signal_and_reaches_steps_is_complete():
    study = ft.Study({"x": ft.Float(0, 1)}, steps=3, store=":memory:")
    run = study.ask()
    run.report(value=math.nan)
    run.report(value=2)
    assert (run.should_stop, run.stop_reason) == (True, "value is nan at step 1")
    run.report(value=1)
    assert study.tell(run).state == "complete"
    assert replay([*GOOD, falling(3)], heed=False)[-1].state == "complete"


@pytest.mark.parametrize("stopper", ["auto", "cautious", "median", "asha"])
def test_with_two_objectives_only_a_dominated_run_is_stopped(stopper):
    def both(loss, accuracy):
        return STEPS, {"loss": falling(loss)[1], "accuracy": accuracy - 10 / STEPS}

    curves = [both(1 - n / 100, 0.5 - n / 100) for n in range(5)] + [both(3, 0.9), both(3, 0.1)]
    trials = replay(curves, stopper, minimize="loss", maximize="accuracy")
    assert [trial.state for trial in trials] == ["complete"] * 6 + ["stopped"]


@pytest.mark.parametrize("name", ["median", "asha"])
def test_the_textbook_rules_stop_where_optuna_does(name):
    import optuna

    ours, pruner = {
        "median": (Median(grace=2), optuna.pruners.MedianPruner(n_warmup_steps=2)),
        "asha": (ASHA(first=1), optuna.pruners.SuccessiveHalvingPruner(1, 3)),
    }[name]
    steps, rng = np.arange(1, 28), np.random.default_rng(0)
    curves = [(steps, floor + scale / steps) for floor, scale in rng.random((60, 2))]
    study, ends = optuna.create_study(pruner=pruner), []
    for _, losses in curves:
        trial = study.ask()
        for step, loss in enumerate(losses, 1):
            trial.report(loss, step)
            if step < 27 and trial.should_prune():
                study.tell(trial, state=optuna.trial.TrialState.PRUNED)
                break
        else:
            study.tell(trial, loss)
        ends.append(step)
    agreement = np.mean(
        [len(t.curve) == end for t, end in zip(replay(curves, ours, steps=27), ends, strict=True)]
    )
    # With an even number of rivals, Optuna compares with the mean of the middle two.
    assert agreement >= (0.9 if name == "median" else 1)


def test_hyperband_from_1_to_243_by_3_has_six_brackets_of_the_papers_sizes():
    stopper = Hyperband(1, 243, 3)
    assert stopper.rungs(243) == [1, 3, 9, 27, 81, 243]
    sizes = np.bincount([stopper.bracket(number, 6) for number in range(415)])
    assert sizes == pytest.approx([243, 98, 41, 18, 9, 6], abs=2)
    steps = np.arange(1, 244)
    trials = replay([(steps, number + 1 / steps) for number in range(150)], stopper, steps=243)
    assert {trial.curve.last_step for trial in trials} == {1, 3, 9, 27, 82, 243}


def test_patience_stops_a_stalled_run_but_spares_the_leader():
    def stalling(floor):
        return STEPS, np.maximum(falling(0)[1], 0.2) + floor

    assert [len(trial.curve) for trial in replay([stalling(1), stalling(2), stalling(0)], Patience(4))] == [
        30,
        9,
        30,
    ]


def test_screening_runs_all_briefly_and_then_finishes_the_best():
    trials = replay([falling(floor) for floor in (3, 1, 4, 2, 5)], Screen(steps=300, keep=2))
    assert [trial.curve.last_step for trial in trials] == [300, 3000, 300, 3000, 300]
    assert [trial.state for trial in trials] == ["stopped", "complete", "stopped", "complete", "stopped"]


def test_a_run_outside_the_limits_sets_no_standard():
    def sized(floor, size):
        return STEPS, {"loss": falling(floor)[1], "size": np.full(30, size)}

    trials = replay([sized(1, 9)] * 5 + [sized(3, 1)], minimize="loss", limits={"size": (None, 2)})
    assert trials[-1].state == "complete"


@pytest.mark.parametrize(
    "make", [lambda: ASHA(factor=1), lambda: ASHA(9, 3), lambda: Screen(keep=0), lambda: Median("5")]
)
def test_bad_settings_are_refused(make):
    with pytest.raises(ft.UsageError, match="must be a number"):
        make()
