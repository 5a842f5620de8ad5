import math
from dataclasses import replace

import numpy as np
import pytest
import torch
from torch.nn import functional

from pretraining import corpus
from pretraining.zoo import feed, plans, recipes, training, workers
from pretraining.zoo.__main__ import gather
from pretraining.zoo.networks import Layers, Layout
from pretraining.zoo.population import Population
from pretraining.zoo.recipes import Recipe

CPU = torch.device("cpu")


@pytest.fixture(scope="module")
def sources(tmp_path_factory):
    rng, path = np.random.default_rng(0), tmp_path_factory.mktemp("zoo") / "sources.npz"
    shapes = {"cifar10": (16, 16, 3), "fashion": (14, 14, 1), "mnist1d": (1, 40, 1), "digits": (8, 8, 1)}
    arrays = {name: rng.integers(16, size=3000, dtype=np.uint8) + 28 for name in ("ptb", "lm1b", "german")}
    for name, shape in (shapes | {"cancer": (30,), "diabetes": (10,)}).items():
        arrays[name] = rng.integers(16, size=(80, *shape), dtype=np.uint8)
        arrays[f"{name}.targets"] = rng.integers(2, size=80, dtype=np.uint8)
    arrays["diabetes.targets"] = rng.normal(size=(80, 1)).astype(np.float32)
    np.savez(path, **arrays)
    return path


def population_of(recipe, sources):
    inputs, targets = feed.load(recipe, sources, CPU)
    return Population(recipe, feed.measure(recipe, inputs, targets), feed.Feed(recipe, inputs, targets))


def finish(population):
    steps = training.train(population, math.inf)
    while True:
        try:
            next(steps)
        except StopIteration as stop:
            return stop.value


def steady(recipe, **controls):
    return {name: np.tile(values, (recipe.interval, 1)) for name, values in controls.items()}


ORACLES = {
    "momentum": lambda momentum: (torch.optim.SGD, {"momentum": momentum}),
    "nesterov": lambda momentum: (torch.optim.SGD, {"momentum": momentum, "nesterov": True}),
    "rmsprop": lambda momentum: (torch.optim.RMSprop, {"alpha": 0.999}),
    "adam": lambda momentum: (torch.optim.Adam, {"betas": (momentum, 0.999)}),
    "adamw": lambda momentum: (torch.optim.AdamW, {"betas": (momentum, 0.999)}),
}


@pytest.mark.parametrize("optimizer", ORACLES)
def test_each_member_trains_as_it_would_alone_in_pytorch(sources, optimizer):
    torch.manual_seed(0)
    # A batch is the whole training set, so that the order of examples plays no part.
    recipe = Recipe(size="small", number=2, family="mlp", source="cancer", classes=4, depth=1, width=8)
    recipe = replace(
        recipe, activation="tanh", optimizer=optimizer, clip=1, batch=60, interval=4, population=2
    )
    population = population_of(recipe, sources)
    population.initialise()
    start = population.weights.clone()
    controls = {"lr": [0.003, 0.01], "weight_decay": [0.3, 0.01], "momentum": [0.5, 0.9], "dropout": [0, 0]}
    for step in (0, 4):
        population.begin_interval(step, steady(recipe, **controls))
        for _ in range(4):
            population.update()

    rows = recipe.rng(3).permutation(80)[20:]
    inputs, targets = (part[rows] for part in feed.load(recipe, sources, CPU))
    for member, (rate, decay, momentum, _) in enumerate(zip(*controls.values(), strict=True)):
        weights, (kind, options) = start[member].clone().requires_grad_(), ORACLES[optimizer](momentum)
        oracle = kind([weights], lr=rate, weight_decay=decay, **options)
        for _ in range(8):
            first, bias, second, offset = weights.split([240, 8, 32, 4])
            outputs = torch.tanh(inputs @ first.view(30, 8) + bias) @ second.view(8, 4) + offset
            oracle.zero_grad()
            functional.cross_entropy(outputs, targets).backward()
            torch.nn.utils.clip_grad_norm_(weights, 1)
            oracle.step()
        torch.testing.assert_close(population.weights[member], weights.detach(), atol=2e-4, rtol=0)


@pytest.mark.parametrize("stride", [1, 2])
def test_the_batched_convolution_is_pytorchs(stride):
    recipe, x = Recipe(size="small", number=0, family="convnet", source="cifar10"), torch.randn(2, 3, 8, 8, 5)
    weights, layout = torch.randn(2, 46 * 4), Layout([(45 * 4, 0, 0), (4, 0, 0)])
    found = Layers(recipe, layout, weights).convolution(x, 4, stride)
    kernel = weights[1, :-4].view(3, 3, 5, 4).permute(3, 2, 0, 1)
    expected = functional.conv2d(x[1].movedim(-1, 1), kernel, weights[1, -4:], stride, padding=1)
    torch.testing.assert_close(found[1].movedim(-1, 1), expected, atol=1e-4, rtol=0)


@pytest.mark.parametrize("family", ["language", "recurrent"])
def test_a_language_model_cannot_see_the_token_that_it_predicts(sources, family):
    recipe = Recipe(size="small", number=0, family=family, source="ptb", goal="next token", classes=16)
    records = finish(population_of(replace(recipe, batch=4, depth=1, reports=5, interval=10), sources))
    assert min(run.curve.last("val_loss") for run in records) > 0.98 * math.log(16)  # the text is noise


@pytest.mark.parametrize(
    ("size", "number"), [(size, number) for size in recipes.SIZES for number in range(12)]
)
def test_a_diverged_member_leaves_the_others_alone(sources, size, number):
    recipe = replace(recipes.draw(size, number), population=2, batch=4, interval=1, validation=8, examples=20)
    population = population_of(recipe, sources)
    population.initialise()
    population.weights[0] = math.nan
    before = population.weights[1].clone()
    population.begin_interval(
        0, steady(recipe, lr=[1e-3] * 2, weight_decay=[0] * 2, momentum=[0] * 2, dropout=[0.1] * 2)
    )
    population.update()
    population.validate()
    assert population.scores[:, 0, 0].isnan().all()
    assert population.scores[..., 1].isfinite().all()
    assert not torch.equal(population.weights[1], before)


def test_branches_share_their_prefix_and_then_follow_their_own_rates(sources):
    recipe = Recipe(
        size="small", number=0, family="mlp", source="teacher", reports=12, interval=10, population=36
    )
    records = finish(population_of(replace(recipe, norm="batch", examples=2000), sources))
    branches = [run for run in records if run.parent is not None]
    assert branches
    for run in branches:
        trunk, report = records[run.parent].curve, int(run.branch_step) // recipe.interval
        assert trunk.name == "keep"
        assert run.curve.until(run.branch_step) == trunk.until(run.branch_step)
        factors = (run.curve.control("lr")[1] / trunk.control("lr")[1])[report + 1 :]
        if run.curve.name == "decay":
            assert (np.diff(factors) < 0).all()
        else:
            np.testing.assert_allclose(factors, {"halve": 0.5, "double": 2}[run.curve.name])
        assert run.curve.last("val_loss") != trunk.last("val_loss")


def test_every_drawn_control_is_in_range():
    for number in range(970, 1030):
        for member in plans.draw_members(replace(recipes.draw("small", number), population=12)):
            assert all(np.isfinite(values).all() and values.min() >= 0 for values in member.controls.values())
            assert max(member.controls["momentum"].max(), member.controls["dropout"].max()) < 1


def test_finished_and_failed_tasks_are_not_tried_again(tmp_path, capsys):
    done = tmp_path / "tasks/small-000001.npz"
    corpus.save([], done)
    written = done.stat().st_mtime_ns
    workers.work_on_cpu(workers.Job(tmp_path / "none.npz", done.parent, range(2), math.inf), 0, 1)
    assert "small-000000 failed" in capsys.readouterr().out
    assert corpus.load(done.with_name("small-000000.npz")) == []
    assert done.stat().st_mtime_ns == written


def test_whole_tasks_are_held_out(sources, tmp_path):
    for number in (10, 11, 12, 13):
        recipe = Recipe(size="small", number=number, family="mlp", source="digits", reports=8, interval=1)
        corpus.save(finish(population_of(recipe, sources)), tmp_path / f"tasks/{number}.npz")
    gather(tmp_path / "tasks", tmp_path)
    numbers = {
        split: {int(run.task.split("-")[1]) for run in corpus.load(tmp_path / f"zoo-{split}.npz")}
        for split in corpus.SPLITS
    }
    assert numbers == {"test": {10}, "dev": {11}, "train": {12, 13}}
