from dataclasses import replace

import numpy as np
import pytest
import torch

from foretune.control.pilot.forecaster import RateForecaster
from pretraining.pilot import __main__ as command
from pretraining.pilot import examples, fitting, tasks
from pretraining.pilot.flight import Log


@pytest.fixture(scope="module")
def built(tmp_path_factory):
    """Two rounds of one small task each, on a teacher's data, which needs no file."""
    folder, draw = tmp_path_factory.mktemp("pilot"), tasks.recipes.draw
    small = {"family": "mlp", "source": "teacher", "goal": "classify", "classes": 5, "width": 8, "shift": 0}
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(tasks.recipes, "draw", lambda *key: replace(draw(*key), mixup=0, **small))
        patch.setattr(tasks, "_WORK", 1)
        options = ["--tasks", 1, "--networks", 2, "--updates", 3, "--sources", folder, "--out", folder]
        command.main(list(map(str, options)))
    return folder


def test_the_rounds_give_a_forecaster_and_a_steered_run(built):
    explored, practised = map(Log.load, sorted((built / "logs").iterdir()))
    assert len(RateForecaster.load(built / "weights").blank_memory()) == 2
    for log in (explored, practised):
        assert (log.levels[: len(examples.SWEEP)].T == examples.SWEEP).all()
        assert np.ptp(log.levels[len(examples.SWEEP) :], axis=1).min() > 0.3
        best = examples.LEVELS[examples.response(log)[0][0].argmin()]
        assert best == pytest.approx(examples.SWEEP[examples.results(log)[0, :10].argmin()], abs=0.03)


def test_a_branch_has_its_parents_past(built):
    log, own = examples.whole_runs(Log.load(built / "logs/00000.npz"))
    child = np.flatnonzero(log.parents[:, 0] >= 0)[0]
    parent, tick = log.parents[child]
    features = examples.seen(log, examples.Reporting.usual(len(own)), tick)
    assert features[child] == pytest.approx(features[parent], nan_ok=True)
    assert own[child].tolist() == [each > tick for each in range(own.shape[1])]


def test_the_forecaster_in_numpy_agrees_with_the_network_that_was_trained():
    torch.manual_seed(0)
    network, features = fitting.Network(7, 6, 5), torch.randn(1, 4, 7)
    torch.nn.init.normal_(network.shortcut.weight, std=0.3)
    known = {
        "least": -torch.ones(7),
        "most": torch.ones(7),
        "centre": torch.rand(7),
        "scale": torch.ones(7) / 2,
    }
    with torch.no_grad():
        chances, spent = network(fitting.standard(features, known), torch.from_numpy(fitting.MOVES).float())
    forecaster = fitting.ensemble([network], known)
    memory = forecaster.blank_memory()
    for tick, inputs in enumerate(features[0].numpy()):
        memory, outlook = forecaster.step(memory, inputs)
        assert pytest.approx(chances[0, tick].numpy(), abs=1e-5) == outlook.chances(fitting.MOVES).T
        assert outlook.spent == pytest.approx(spent[0, tick].sigmoid().item(), abs=1e-5)
