import random

import numpy as np
import pytest

import foretune as ft
from foretune.store import checkpoints


def test_plain_data_and_arrays_come_back_as_they_were(tmp_path):
    state = {
        "generators": (random.getstate(), np.random.default_rng(0).bit_generator.state),
        "columns": np.arange(6, dtype=np.int16).reshape(2, 3).T,
        "scalar": np.array(2.5),
        3: [None, float("inf"), b"\0", {1, 2}],
    }
    checkpoints.save(tmp_path, state, 7)
    assert repr(checkpoints.load(tmp_path)) == repr((state, 7))


def test_training_goes_on_from_a_checkpoint_as_if_it_had_never_stopped(tmp_path):
    import torch

    def train(run, until):
        torch.manual_seed(0)
        model = torch.nn.Sequential(torch.nn.Linear(3, 3), torch.nn.BatchNorm1d(3), torch.nn.Linear(3, 3))
        model[2].weight = model[0].weight
        optimizer = torch.optim.AdamW(model.parameters())
        run.bind(optimizer, model)
        if state := run.load():
            model.load_state_dict(state["model"])
            optimizer.load_state_dict(state["optimizer"])
            torch.set_rng_state(state["random"])
        while run.step < until:
            optimizer.zero_grad()
            model(torch.randn(8, 3)).square().mean().backward()
            optimizer.step()
        state = {
            "model": model.state_dict(),
            "optimizer": optimizer.state_dict(),
            "random": torch.get_rng_state(),
        }
        run.save(state | {"half": torch.ones(2, dtype=torch.bfloat16), "numpy": np.ones(2, dtype=np.uint32)})
        return model[0].weight

    def new(name):
        return ft.Run({"lr": 0.1}, live=["lr"], steps=20, folder=tmp_path / name)

    train(new("paused"), 8)
    assert torch.equal(train(new("paused"), 20), train(new("straight"), 20))
    state = new("paused").load()
    assert (state["half"].dtype, state["numpy"].dtype) == (torch.bfloat16, np.uint32)


def test_a_state_that_cannot_be_saved_is_named_and_the_old_one_kept(tmp_path):
    checkpoints.save(tmp_path, "old", 1)
    with pytest.raises(ft.UsageError, match=r"state\['a'\]\[1\] is a object"):
        checkpoints.save(tmp_path, {"a": [0, object()]}, 2)
    assert checkpoints.load(tmp_path) == ("old", 1)


def test_a_damaged_checkpoint_is_refused(tmp_path):
    checkpoints.save(tmp_path, np.ones(100), 1)
    path = tmp_path / checkpoints.FILE
    path.write_bytes(path.read_bytes()[:-9])
    with pytest.raises(ft.UsageError, match="damaged"):
        checkpoints.load(tmp_path)


def test_tied_weights_and_views_come_back_whole_and_apart(tmp_path):
    import torch

    weight = torch.arange(12.0).view(3, 4)
    state = {"row": weight[1], "tied": weight, "again": weight, "turned": weight.T, "none": weight[:0]}
    state["conjugate"] = torch.tensor([1 + 2j]).conj()
    checkpoints.save(tmp_path, state, 0)
    loaded, _ = checkpoints.load(tmp_path)
    torch.testing.assert_close(loaded, state, atol=0, rtol=0)
    loaded["tied"].zero_()
    assert torch.equal(loaded["again"], weight)
