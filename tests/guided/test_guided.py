import math
import pickle
from dataclasses import dataclass
from functools import partial

import numpy as np
import pytest
import torch

import foretune as ft
from foretune.records.protocols import Paths

SPACE = {"x": ft.Float(0, 1)}
STEPS = np.arange(50, 1001, 50)


def falling(floor, steps=STEPS):
    return floor + 2 / np.sqrt(steps / 50)


@dataclass
class Knowing:
    """Forecasts `falling` curves, `off` too high and give or take `spread`."""

    spread: float = 0.05
    off: float = 0.0
    calls: int = 0

    def sample(self, curve, metric, *, until, plan, maximize, context=(), samples=1000, seed=0):
        self.calls += 1
        steps, values = curve.series(metric)
        final = values[-1] - falling(0, steps[-1]) + falling(0, until) + self.off
        draws = final + self.spread * np.random.default_rng(seed).standard_normal((samples, 1))
        return Paths(np.array([until]), draws)


def replay(curves, stopper="auto", steps=STEPS, **objective):
    def train(run):
        for step, value in zip(steps, curves[run.number], strict=True):
            run.report(value if isinstance(value, dict) else {"loss": value}, step=step)
            if run.should_stop:
                break

    objective = objective or {"minimize": "loss"}
    study = ft.Study(
        SPACE, steps=1000, store=":memory:", sampler="random", stopper=stopper, seed=0, **objective
    )
    return study.optimize(train, len(curves)).trials


def bowl(run, saves=False):
    floor = 1 + 4 * (run.config["x"] - 0.7) ** 2
    for step in STEPS[((run.load() or 0) if saves else 0) // 50 :].tolist():
        if saves:
            run.save(step)
        run.report(loss=falling(floor, step), step=step)
        if run.should_stop:
            break


def search(stopper="auto", store=":memory:", **arguments):
    return ft.Study(SPACE, minimize="loss", steps=1000, store=store, seed=0, stopper=stopper, **arguments)


def test_by_default_a_hopeless_run_stops_early_with_a_forecast_and_a_better_one_finishes():
    *_, bad, good = replay([falling(floor) for floor in (1, 1.1, 0.9, 4, 0.7)])
    assert (bad.state, good.state) == ("stopped", "complete")
    assert bad.curve.last_step <= 300
    assert bad.forecast == pytest.approx(falling(4)[-1], abs=3 * bad.forecast_spread)
    assert "chance of beating trial 2" in bad.reason
    assert [one.step for one in good.decisions] == [100, 150, 200, 300, 450, 650]


def test_a_lower_false_stop_rate_stops_later_and_loses_fewer_winners():
    rng = np.random.default_rng(0)
    studies = [
        [falling(floor) + np.cumsum(rng.normal(0, 0.03, 20)) for floor in rng.uniform(1, 2, 12)]
        for _ in range(30)
    ]
    lost, spent = {}, {}
    for rate in (0.05, 0.5):
        replays = [replay(curves, ft.Guided(rate, Knowing(0.12))) for curves in studies]
        winners = [np.array(curves)[:, -1].argmin() for curves in studies]
        lost[rate] = sum(trials[n].state != "complete" for trials, n in zip(replays, winners, strict=True))
        spent[rate] = np.mean([len(trial.curve) / 20 for trials in replays for trial in trials])
    assert lost[0.05] <= min(1, lost[0.5])
    assert spent[0.5] < spent[0.05] < 0.7


@pytest.mark.parametrize("saves", [False, True])
def test_a_budget_buys_many_short_trials_and_ends_with_the_best_finished(saves):
    study = search(ft.Guided(forecaster=Knowing())).optimize(partial(bowl, saves=saves), budget=6)
    trials = study.trials
    assert sum(trial.trained for trial in trials) <= 6000
    assert len(trials) >= 9
    assert study.best.config["x"] == pytest.approx(0.7, abs=0.05)
    actions = {decision.action for trial in trials for decision in trial.decisions}
    assert actions - {"stop"} == {"go on", "thaw"} | ({"pause"} if saves else set())
    assert all(trial.forecast is not None for trial in trials if trial.state == "stopped")
    redone = [trial.trained - trial.curve.last_step for trial in trials]
    assert any(redone) != saves


@pytest.mark.parametrize("arguments", [{"budget": 1}, {"budget": 2}, {"budget": 20, "trials": 3}])
def test_a_tight_budget_still_ends_with_a_best(arguments):
    assert search(ft.Guided(forecaster=Knowing())).optimize(bowl, **arguments).best is not None


def test_a_budget_of_two_runs_tries_more_than_one_config():
    assert len(search(ft.Guided(forecaster=Knowing())).optimize(bowl, budget=2).trials) > 1


def test_a_best_run_that_ends_at_the_bound_of_its_metric_does_not_spare_every_other():
    perfect = np.where(STEPS % 100, 0.02, 0.001) * (1 + 1000 / STEPS)
    trials = replay([perfect, *map(falling, (1, 1.1, 1.2, 9))], ft.Guided(forecaster=Knowing()))
    assert trials[-1].state == "stopped"


def test_a_run_that_has_left_the_space_keeps_no_other_waiting(tmp_path):
    def interrupt(trial):
        if trial.number == 5:
            raise KeyboardInterrupt

    stopper, store = ft.Guided(forecaster=Knowing()), tmp_path / "runs.db"
    with search(stopper, store) as study:
        for x in (0.7, 0.1, 0.5, 0.2, 0.3, 0.0):
            study.enqueue({"x": x})
        with pytest.raises(KeyboardInterrupt):
            study.optimize(bowl, budget=4, callback=interrupt)
    study = ft.Study({"x": ft.Float(0, 0.5)}, minimize="loss", steps=1000, store=store, stopper=stopper)
    ended = []
    study.optimize(bowl, budget=4, callback=ended.append)
    assert (ended[0].number, ended[0].state) == (2, "complete")


def test_early_leaders_that_all_diverge_late_do_not_use_up_the_budget():
    def train(run):
        bowl(run)
        return math.nan if run.config["x"] > 0.4 and not run.should_stop else None

    assert search(ft.Guided(forecaster=Knowing()), sampler="sobol").optimize(train, budget=8).best


def test_workers_share_a_budget():
    study = search(ft.Guided(forecaster=Knowing())).optimize(partial(bowl, saves=True), budget=6, workers=2)
    assert sum(trial.trained for trial in study.trials) <= 6000
    assert len(study.trials) > 6
    assert study.best.config["x"] == pytest.approx(0.7, abs=0.15)


@pytest.mark.parametrize(
    ("sampler", "saves", "forecaster"),
    [("auto", True, None), ("tpe", False, Knowing(0.3)), ("random", True, Knowing(0.3))],
)
def test_a_restart_changes_nothing(tmp_path, sampler, saves, forecaster):
    def story(store, *counts):
        for count in counts:
            with search(ft.Guided(forecaster=forecaster), tmp_path / store, sampler=sampler) as study:
                trials = study.optimize(partial(bowl, saves=saves), count).trials
        return [(trial.config, trial.state, trial.curve, list(trial.decisions)) for trial in trials]

    last = 16 if forecaster else 8
    straight = story("straight.db", last)
    assert straight == story("split.db", last // 2, last - 2, last)
    assert "stopped" in [state for _, state, *_ in straight]


def test_with_no_budget_a_paused_run_gets_a_second_look():
    study = search(ft.Guided(forecaster=Knowing(0.3)), sampler="random")
    trials = study.optimize(partial(bowl, saves=True), 40).trials
    assert any(one.action == "thaw" for trial in trials for one in trial.decisions)


@pytest.mark.parametrize("off", [-0.5, 5])
def test_asha_takes_over_from_a_forecaster_that_is_wrong(off):
    floors = [2, 1.9, 1.8, 1.7, 1.6, 3, 1.5]
    *_, bad, good = replay([falling(floor) for floor in floors], ft.Guided(forecaster=Knowing(0.01, off)))
    assert (bad.state, good.state) == ("stopped", "complete")
    assert "outside the forecaster's 99% interval, so ASHA decides" in bad.reason


def test_the_back_test_corrects_a_bias():
    trials = replay([falling(2 - n / 20) for n in range(12)], ft.Guided(forecaster=Knowing(0.1, -0.2)))
    errors = [abs(trial.decisions[0].forecast - trial.value) for trial in trials[1:]]
    assert errors[-1] < errors[0] / 2


def test_a_forecaster_that_raises_ends_no_training(caplog):
    class Broken:
        def sample(self, *_, **__):
            raise RuntimeError("out of memory")

    trials = replay([falling(floor) for floor in (1, 1.1, 0.9, 30, 0.7)], ft.Guided(forecaster=Broken()))
    assert [trial.state for trial in trials] == ["complete"] * 3 + ["stopped", "complete"]
    assert "out of memory" in trials[3].reason
    assert caplog.text.count("out of memory") == 1


NOISE = np.random.default_rng(0).normal(0, 0.3, (4, 20))
ODD = {
    "noisy": [falling(floor) + noise for floor, noise in zip((3, 3.1, 30, 2), NOISE, strict=True)],
    "flat": [np.full(20, level) for level in (1, 1, 9, 0.5)],
    "zero": [np.full(20, level) for level in (0, 0, 9, -1)],
    "negative": [falling(floor) for floor in (-9, -9.1, -2, -10)],
    "rising": [level + STEPS / 1000 for level in (1, 1.1, 9, 0.5)],
    "huge": [1e30 * falling(floor) for floor in (1, 1.1, 30, 0.5)],
}


@pytest.mark.parametrize("name", ODD)
def test_odd_metrics_stop_the_bad_run_and_spare_the_good_one(name, caplog):
    *_, bad, good = replay(ODD[name])
    assert (bad.state, good.state) == ("stopped", "complete")
    assert "is forecast to end at" in bad.reason
    assert not caplog.text


def test_a_score_is_maximised():
    curves = [[{"accuracy": top - 3 / step} for step in STEPS] for top in (0.9, 0.91, 0.2, 0.95)]
    *_, bad, good = replay(curves, maximize="accuracy")
    assert (bad.state, good.state) == ("stopped", "complete")
    assert 0.1 < bad.forecast < 0.6


@pytest.mark.parametrize("steps", [[500, 1000], [1000], [0, 999], np.arange(100, 1201, 100)])
def test_rare_reports_and_overruns_never_cost_the_winner(steps, caplog):
    steps = np.array(steps)
    trials = replay([falling(floor, steps + 1) for floor in (1, 1.1, 1.2, 1.3, 0.5)], steps=steps)
    assert trials[-1].state == "complete"
    assert all(trial.state == "complete" or trial.reason for trial in trials)
    assert not caplog.text


def test_nan_beside_the_objective_is_harmless_and_in_it_is_divergence(caplog):
    def curve(floor):
        return [{"val_loss": loss, "train_loss": math.nan} for loss in falling(floor)]

    trials = replay([curve(1), curve(math.nan), curve(30), curve(0.5)], minimize="val_loss")
    assert [trial.state for trial in trials] == ["complete", "diverged", "stopped", "complete"]
    assert not caplog.text


def test_a_run_that_returns_its_best_report_is_not_stopped_for_overfitting():
    def train(run):
        losses = falling(1) + STEPS / 500 if run.number < 5 else np.append(0.5, 1 + STEPS[1:] / 50)
        for step, loss in zip(STEPS, losses, strict=True):
            run.report(loss=loss, step=step)
            if run.should_stop:
                break
        return losses.min()

    assert search(ft.Guided(forecaster=Knowing(1))).optimize(train, 6).best.number == 5


def test_forecasts_stay_few_with_many_reports_and_with_many_trials():
    dense, steps = Knowing(), np.arange(1, 4001) / 4
    replay([falling(floor, steps) for floor in (2, 1.5, 1)], ft.Guided(forecaster=dense), steps)
    assert dense.calls <= 12
    many, floors = Knowing(), np.random.default_rng(0).uniform(1, 3, 500)
    floors[:20] = np.linspace(1.2, 1.01, 20)
    trials = replay([falling(floor) for floor in floors], ft.Guided(forecaster=many))
    assert trials[floors.argmin()].state == "complete"
    assert many.calls < 500


def test_the_users_torch_settings_neither_change_nor_matter():
    curves = [falling(1), falling(1.2)]
    plain = replay(curves)[1].decisions
    state, threads = torch.get_rng_state(), torch.get_num_threads()
    with torch.autocast("cpu"):
        assert replay(curves)[1].decisions == plain
        assert torch.is_autocast_enabled("cpu")
    assert torch.equal(state, torch.get_rng_state())
    assert torch.is_grad_enabled()
    assert torch.get_num_threads() == threads


def test_a_used_stopper_crosses_to_another_process_without_its_caches():
    stopper = ft.Guided(0.1, Knowing())
    replay([falling(1), falling(2)], stopper)
    assert len(pickle.dumps(stopper)) < 500
    assert pickle.loads(pickle.dumps(stopper)).false_stops == 0.1


@pytest.mark.parametrize("arguments", [{"false_stops": 5}, {"false_stops": 0}, {"forecaster": "folder"}])
def test_a_wrong_option_is_refused(arguments):
    with pytest.raises(ft.UsageError, match=next(iter(arguments))):
        ft.Guided(**arguments)


def test_repeats_of_a_finished_run_are_stopped_once_runs_are_seen_to_repeat():
    trials = replay([falling(1)] * 3 + [falling(0.99)], ft.Guided(forecaster=Knowing(1)))
    assert [trial.state for trial in trials] == ["complete", "complete", "stopped", "complete"]
    assert "repeats trial 0" in trials[2].reason
