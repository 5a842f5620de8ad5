import json
import os
from pathlib import Path

import pytest
import torch
from torch import nn

from foretune.errors import UsageError
from foretune.forecasting import files

KIND = {"kind": "policy", "version": 2}


def save(folder, value=1.0, **changes):
    return files.save(folder, **KIND | changes, tensors={"w": torch.full((3,), value)}, description={"n": 3})


def contents(folder):
    return {file: file.read_bytes() for file in folder.rglob("*") if file.is_file()}


@pytest.fixture
def folder(tmp_path):
    return save(tmp_path / "deep" / "model")


def test_saving_again_replaces_the_model_and_keeps_other_files(folder):
    (folder / "notes.txt").write_text("mine")
    save(folder, 2.0)
    tensors, description = files.load(folder, **KIND)
    assert (tensors["w"].tolist(), description) == ([2, 2, 2], {"n": 3})
    assert sorted(file.suffix for file in folder.iterdir()) == [".json", ".safetensors", ".txt"]


def test_an_older_format_opens(tmp_path):
    assert files.load(save(tmp_path, version=1), **KIND)[1] == {"n": 3}


@pytest.mark.parametrize("renames", [0, 1])
def test_a_save_that_is_cut_short_leaves_the_old_model(folder, monkeypatch, renames):
    left, replace = iter(range(renames)), Path.replace

    def dying(source, target):
        if next(left, None) is None:
            raise KeyboardInterrupt
        return replace(source, target)

    with monkeypatch.context() as patch:
        patch.setattr(Path, "replace", dying)
        with pytest.raises(KeyboardInterrupt):
            save(folder, 2.0)
    assert files.load(folder, **KIND)[0]["w"][0] == 1
    assert len(list(save(folder, 3.0).iterdir())) == 2


@pytest.mark.parametrize(
    "occupy",
    [
        lambda path: path.write_text("a file"),
        lambda path: (path.mkdir(), (path / "thesis.tex").write_text("years of work")),
        lambda path: (path.mkdir(), (path / "model.json").write_text('{"modelTopology": {}}')),
        lambda path: save(path, kind="forecaster"),
        lambda path: save(path, version=3),
    ],
)
def test_saving_never_destroys_something_else(tmp_path, occupy):
    occupy(tmp_path / "target")
    found = contents(tmp_path)
    with pytest.raises(UsageError, match="will not save over"):
        save(tmp_path / "target")
    assert contents(tmp_path) == found


def weights(folder):
    return next(folder.glob("*.safetensors"))


def edit(folder, **changes):
    file = folder / "model.json"
    file.write_text(json.dumps(json.loads(file.read_text()) | changes))


@pytest.mark.parametrize(
    ("harm", "reason"),
    [
        (lambda f: edit(f, format=3), "newer format 3"),
        (lambda f: edit(f, kind="forecaster"), "holds a forecaster, not a policy"),
        (lambda f: edit(f, description={"n": 4}), "model.json does not match its checksum"),
        (lambda f: (f / "model.json").write_text('{"kind": "pol'), "not a description"),
        (lambda f: (f / "model.json").write_text("[]"), "not a description"),
        (
            lambda f: (f / "model.json").write_bytes(b" " * (files.MAX_DESCRIPTION_BYTES + 1)),
            "over the limit",
        ),
        (lambda f: (f / "model.json").unlink(), "there is no policy"),
        (lambda f: weights(f).write_bytes(weights(f).read_bytes()[:-1] + b"\0"), "weights do not match"),
        (lambda f: os.truncate(weights(f), files.MAX_WEIGHT_BYTES + 1), "over the limit"),
        (lambda f: weights(f).unlink(), "cannot read weights"),
    ],
)
def test_a_folder_that_does_not_fit_is_refused_with_the_reason(folder, harm, reason):
    harm(folder)
    with pytest.raises(UsageError, match=reason):
        files.load(folder, **KIND)


def test_restoring_checks_the_weights_and_leaves_the_random_state_alone(folder):
    stored, state = nn.Linear(2, 2).state_dict(), torch.get_rng_state()
    assert torch.equal(files.restore(folder, lambda: nn.Linear(2, 2), stored).weight, stored["weight"])
    assert torch.equal(torch.get_rng_state(), state)
    with pytest.raises(UsageError, match="do not fit their description"):
        files.restore(folder, lambda: nn.Linear(2, 3), stored)
