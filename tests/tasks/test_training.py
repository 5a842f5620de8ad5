import copy
import pickle
from dataclasses import replace

import numpy as np
import pytest
import torch

import foretune as ft
from foretune.tasks import TASK_NAMES, load_task
from foretune.tasks.adafactor import Adafactor
from foretune.tasks.cifar import _jittered, wide_resnet
from foretune.tasks.language_model import LanguageModel, _Dropout
from foretune.tasks.tokens import END, SEPARATOR


@pytest.fixture
def short_task(tmp_path, sentences, pictures):
    def load(name, size="small", steps=3, intervals=1, **options):
        lines = sentences(300)
        if name == "cifar10":
            (tmp_path / "data_batch_1.bin").write_bytes(pictures(40)[2])
            (tmp_path / "test_batch.bin").write_bytes(pictures(10, 1)[2])
        elif name == "en-de":
            (tmp_path / "en.txt").write_text("\n".join(line[: 3 + n % 60] for n, line in enumerate(lines)))
            (tmp_path / "de.txt").write_text(
                "\n".join(line[: 3 + n % 50].upper() for n, line in enumerate(lines))
            )
        else:
            (tmp_path / "text.txt").write_text("\n".join(lines * (1 if size == "small" else 4)))
        data = None if name == "mnist1d" else tmp_path
        return load_task(name, size, data, "cpu", steps=steps, intervals=intervals, **options)

    return load


class KeepsModel(ft.Run):
    def bind(self, optimizer, model, **options):
        self.model = model
        return super().bind(optimizer, model, **options)


def trained_weights(task, schedule, seed=0):
    run = KeepsModel(task.start, live=list(task.space), steps=task.steps, schedule=schedule, seed=seed)
    task.train(run)
    return torch.nn.utils.parameters_to_vector(p.contiguous() for p in run.model.parameters()), run.curve


@pytest.mark.parametrize("name", ["mnist1d", "ptb", "cifar10"])
def test_each_control_changes_the_weights_in_the_middle_of_a_run(short_task, name):
    task = short_task(name)
    still = trained_weights(task, ft.schedules.Constant())[0]
    assert torch.equal(still, trained_weights(task, ft.schedules.Constant())[0])
    assert not torch.equal(still, trained_weights(task, ft.schedules.Constant(), seed=1)[0])
    assert len(task.space) == (11 if name == "ptb" else 3)
    for control, value in task.start.items():
        changed = value * (0.5 if control == "momentum" else 4)
        moved, curve = trained_weights(task, ft.schedules.Table([1, 2], **{control: [value, changed]}))
        assert not torch.equal(moved, still), control
        assert curve.last(control) == pytest.approx((2 * value + changed) / 3)


@pytest.mark.parametrize("name", TASK_NAMES)
def test_a_task_runs_in_a_study_and_keeps_its_test_score_apart(short_task, name):
    task = pickle.loads(pickle.dumps(short_task(name)))
    study = ft.Study(task.space, maximize=task.objective.name, steps=task.steps, store=":memory:")
    trained = study.ask(config=task.human_config, schedule=task.human_schedule, seed=1)
    tested = study.ask(config=task.human_config, schedule=task.human_schedule, seed=1)
    assert task.train(trained) is None
    assert 0 <= task.test(tested) <= 1
    first, second = study.tell(trained), study.tell(tested)
    assert (first.state, first.curve.metric_names) == ("complete", list(task.metrics))
    assert first.curve == second.curve
    ft.Space(task.space).check(task.start)


@pytest.mark.parametrize("name", TASK_NAMES)
def test_the_papers_size_trains(short_task, name):
    task = short_task(name, "paper")
    training = task.train.__self__
    if name == "cifar10":  # the full networks take minutes here; their size is checked below
        training = replace(training, size=replace(training.size, widening=1, batch=4, measured=(4, 4)))
    elif name != "mnist1d":
        training = replace(
            training, size=replace(training.size, network=(6, 16, 2, 16), batch=2, measured=(2, 2, 2))
        )
    run = ft.Run(task.human_config, live=list(task.space), steps=task.steps, schedule=task.human_schedule)
    assert 0 <= training.test(run) <= 1
    before, after = run.curve.series("train_loss")[1]
    assert after != before


def decaying_run(task, kind=ft.Run, **options):
    return kind(task.start, live=list(task.space), steps=task.steps, **options)


class StopsHalfWay(ft.Run):
    @property
    def should_stop(self):
        return 2 * self.step >= self.steps


@pytest.mark.parametrize("name", ["ptb", "cifar10"])
def test_a_resumed_run_equals_one_that_was_never_interrupted(short_task, tmp_path, name):
    task = short_task(name, steps=4, intervals=2)
    whole, first = decaying_run(task), decaying_run(task, StopsHalfWay, folder=tmp_path / "run")
    task.train(whole)
    task.train_resumably(first)
    assert first.curve.last_step == 2
    task.train_resumably(second := decaying_run(task, folder=tmp_path / "run"))
    for metric in task.metrics:
        assert second.curve.last(metric) == whole.curve.last(metric)


@pytest.mark.parametrize("name", ["ptb", "cifar10"])
def test_a_child_in_a_population_ends_as_its_schedule_does_from_the_start(short_task, tmp_path, name):
    task = short_task(name, steps=2, intervals=2)
    sampler = ft.samplers.PBT(population=2, generations=2, survivors=1, fresh=0)
    study = ft.Study(
        task.space, minimize="val_loss", steps=2, store=tmp_path / "a.db", sampler=sampler, seed=0
    )
    child = study.optimize(task.train_resumably, trials=3).trials[-1]
    parent = study.trials[child.parent]
    again = ft.Run(
        child.config, live=list(task.space), steps=2, schedule=study.schedule_of(child), seed=parent.seed
    )
    task.train(again)
    assert child.curve.last("val_loss") == pytest.approx(again.curve.last("val_loss"), rel=1e-6)
    assert child.curve.last("val_loss") != pytest.approx(parent.curve.last("val_loss"), rel=1e-6)


def test_the_test_curve_has_a_point_a_report_and_leaves_the_run_as_it_is(short_task):
    task = short_task("cifar10", steps=4, intervals=2)
    along, once = decaying_run(task), decaying_run(task)
    accuracies = task.test_curve(along)
    assert (len(accuracies), accuracies[-1]) == (3, task.test(once))
    assert along.curve == once.curve


def test_bfloat16_changes_the_losses_only_a_little(short_task):
    losses = []
    for bfloat16 in (False, True):
        task = short_task("ptb", bfloat16=bfloat16)
        task.train(run := decaying_run(task))
        losses.append(run.curve.last("val_loss"))
    assert 0 < abs(losses[1] / losses[0] - 1) < 0.02
    with pytest.raises(ft.errors.UsageError, match="bfloat16"):
        short_task("mnist1d", bfloat16=True)


def test_adafactor_agrees_with_pytorchs():
    torch.manual_seed(0)
    ours = LanguageModel(9, 8, 3, 8, 2, 8)
    theirs = copy.deepcopy(ours)
    for model, kind in ((ours, Adafactor), (theirs, torch.optim.Adafactor)):
        optimizer = kind([{"params": list(model.parameters()), "weight_decay": 0.3}], 0.02)
        for shift in range(8):
            optimizer.zero_grad()
            tokens = torch.arange(8).roll(shift)
            torch.nn.functional.cross_entropy(model(tokens[None]), tokens + 1).backward()
            optimizer.step()
    torch.testing.assert_close(ours.state_dict(), theirs.state_dict(), atol=1e-4, rtol=1e-4)


def test_the_wide_resnet_has_its_published_size():
    with torch.device("meta"):
        assert round(sum(p.numel() for p in wide_resnet(28, 10).parameters()), -5) == 36_500_000


def test_jitter_moves_and_mirrors_whole_images():
    image = torch.arange(48, dtype=torch.uint8).view(4, 4, 3)
    padded = np.pad(image, ((1, 1), (1, 1), (0, 0)), constant_values=120)
    crops = [padded[row : row + 4, column : column + 4] for row, column in np.ndindex(3, 3)]
    torch.manual_seed(0)
    seen = {each.numpy().tobytes() for each in _jittered(image.expand(500, 4, 4, 3), 1)}
    assert seen == {each.tobytes() for crop in crops for each in (crop, crop[:, ::-1])}


def test_only_the_output_of_a_pair_is_scored(short_task):
    training = short_task("en-de").train.__self__
    rows = training.tokens()["train"]
    expected = []
    for row in rows.tolist():
        output = row[row.index(SEPARATOR) + 1 :]
        expected += output[: output.index(END) + 1] if END in output else output
    assert training._batch(rows)[1].tolist() == expected
    english = {token for row in rows.tolist() for token in row[: row.index(SEPARATOR)]}
    assert len(english & set(expected)) == 1  # the space


def test_the_language_model_cannot_see_ahead():
    model, tokens = LanguageModel(9, 8, 3, 8, 2, 8), torch.arange(8)[None]
    changed = torch.cat([tokens[:, :5], tokens[:, 5:] + 1], 1)
    same = (model(tokens) == model(changed)).all(1)
    assert same.tolist() == [True] * 5 + [False] * 3


@pytest.mark.parametrize("share", [0.01, 0.3, 0.9])
def test_the_quick_dropout_drops_its_share_and_keeps_the_mean(share):
    torch.manual_seed(0)
    output = _Dropout(share)(torch.ones(100_000, 4))
    assert (output == 0).float().mean(0).tolist() == pytest.approx([share] * 4, abs=0.005)
    assert output.max() == pytest.approx(1 / (1 - share))
