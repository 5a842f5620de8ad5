import pickle

import pytest

import foretune as ft


def test_a_pickled_run_reports_saves_and_stops_through_its_trial(tmp_path):
    study = ft.Study({"x": ft.Float(0, 1)}, minimize="loss", folder=tmp_path)
    run = study.ask()
    copy = pickle.loads(pickle.dumps(run))
    copy.report(loss=1.0, step=3)
    copy.save({"epoch": 1})
    copy.report(loss=2.0, step=6)
    assert (copy.load(), copy.step, run.step, copy.config) == ({"epoch": 1}, 3, 3, run.config)
    copy.report(loss=float("nan"), step=6)
    assert not run.stop_seen
    assert copy.should_stop
    assert (run.stop_seen, run.curve) == (True, copy.curve)
    assert study.tell(run).state == "diverged"
    with pytest.raises(ft.UsageError, match="has ended"):
        copy.report(loss=1.0, step=9)


def test_a_trial_in_a_worker_relays_too(tmp_path):
    def function(run):
        copy = pickle.loads(pickle.dumps(run))
        copy.load()
        copy.report(loss=1.0, step=3)
        copy.save({"epoch": 1})
        copy.report(loss=float("nan"), step=6)
        assert copy.should_stop

    study = ft.Study({"x": ft.Float(0, 1)}, minimize="loss", store=tmp_path / "runs.db")
    study.optimize(function, trials=1, workers=ft.Processes(1))
    assert [(trial.state, trial.curve.last_step) for trial in study.trials] == [("diverged", 6)]
    assert study.checkpoint(0) == {"epoch": 1}
