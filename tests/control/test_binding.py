import copy
import gc
import io
import itertools
import json
import math
import pickle
import warnings

import numpy as np
import pytest
import torch
from torch import nn
from torch.optim import lr_scheduler as shapes
from torch.optim.swa_utils import SWALR
from torch.overrides import TorchFunctionMode

from foretune.control.binding import Binding
from foretune.errors import UsageError
from foretune.records.curve import Curve
from foretune.records.protocols import Setup
from foretune.schedules import Constant, Linear, Table

STEPS = 40
SCHEDULERS = {
    "lambda": lambda o: shapes.LambdaLR(o, lambda k: min(k / 5, 1)),
    "step": lambda o: shapes.StepLR(o, 7, 0.5),
    "exponential": lambda o: shapes.ExponentialLR(o, 0.9),
    "cosine": lambda o: shapes.CosineAnnealingLR(o, STEPS),
    "restarts": lambda o: shapes.CosineAnnealingWarmRestarts(o, 9),
    "polynomial": lambda o: shapes.PolynomialLR(o, STEPS),
    "one_cycle": lambda o: shapes.OneCycleLR(o, 0.1, total_steps=STEPS + 1, cycle_momentum=False),
    "sequential": lambda o: shapes.SequentialLR(
        o, [shapes.LinearLR(o, 0.1, total_iters=5), shapes.CosineAnnealingLR(o, STEPS)], [5]
    ),
    "constant": lambda o: shapes.ConstantLR(o, 0.5, 20),
    "linear": lambda o: shapes.LinearLR(o, 0.1, total_iters=25),
    "multi_step": lambda o: shapes.MultiStepLR(o, [5, 17, 30], 0.3),
    "multiplicative": lambda o: shapes.MultiplicativeLR(o, lambda k: k / (k + 1)),
    "cyclic": lambda o: shapes.CyclicLR(o, 0.01, 0.1, 6, cycle_momentum=False),
    "floored": lambda o: shapes.CosineAnnealingLR(o, STEPS, eta_min=0.02),
    "averaging": lambda o: SWALR(o, 0.02, anneal_epochs=25),
    "chained": lambda o: shapes.ChainedScheduler(
        [shapes.ConstantLR(o, 0.5, 4), shapes.ExponentialLR(o, 0.9)]
    ),
}


@pytest.fixture
def few_objects():
    """The search for an undeclared scheduler goes through every object, of which the test run has many."""
    gc.freeze()
    yield
    gc.unfreeze()


def plan_of(schedule, **start):
    return schedule.plan(Curve(), Setup(start, STEPS))


def sgd(*rates, **options):
    groups = [{"params": [torch.zeros(1, dtype=torch.float64)], "lr": rate} for rate in rates]
    return torch.optim.SGD(groups, **options)


def update(optimizer):
    """One update under a gradient of 1. The weights' movement is the oracle for the rates."""
    weights = [group["params"][0] for group in optimizer.param_groups]
    for weight in weights:
        weight.zero_()
        weight.grad = torch.ones_like(weight)
    optimizer.step()
    return [-weight.item() for weight in weights]


def rates(optimizer, scheduler=None, steps=STEPS):
    used = []
    for _ in range(steps):
        used.append(update(optimizer)[0])
        if scheduler:
            scheduler.step()
    return np.array(used)


def bound(optimizer, schedule=None, model=None, scheduler=None, step=0, targets=None, **start):
    binding = Binding(optimizer, model, start, scheduler, step, targets=targets, steps=STEPS)
    binding.follow(plan_of(schedule or Linear(), **start), None if schedule else Linear())
    return binding


def reloaded(state):
    file = io.BytesIO()
    torch.save(state, file)
    return torch.load(io.BytesIO(file.getvalue()), weights_only=True)


@pytest.mark.parametrize("built_with", [0.1, 0.003, 0.0, torch.tensor(0.1, dtype=torch.float64)])
def test_the_configured_rate_is_absolute_and_recorded(built_with):
    optimizer = sgd(built_with)
    binding = bound(optimizer, lr=0.1)
    used = rates(optimizer, steps=100)
    assert used == pytest.approx(plan_of(Linear(), lr=0.1)(np.arange(100.0))["lr"])
    assert float(optimizer.param_groups[0]["lr"]) == pytest.approx(used[-1])
    assert binding.step == 100
    assert binding.applied() == pytest.approx({"lr": used.mean()})
    assert binding.applied() == {}


@pytest.mark.filterwarnings("ignore:something besides foretune")
@pytest.mark.parametrize("way", ["declared", "undeclared", "built later"])
@pytest.mark.parametrize("configured", [0.1, 0.037])
@pytest.mark.parametrize("name", SCHEDULERS)
def test_a_scheduler_keeps_its_shape_and_is_only_scaled(name, configured, way, few_objects):
    alone = sgd(0.1)
    expected = rates(alone, SCHEDULERS[name](alone)) * configured / 0.1
    optimizer = sgd(0.1)
    scheduler = None if way == "built later" else SCHEDULERS[name](optimizer)
    binding = bound(optimizer, scheduler=scheduler if way == "declared" else None, lr=configured)
    used = rates(optimizer, scheduler or SCHEDULERS[name](optimizer))
    if way != "built later" or configured == 0.1 or name not in ("floored", "averaging"):
        assert used == pytest.approx(expected)  # else its floor is measured against the configured rate
    assert binding.applied()["lr"] == pytest.approx(used.mean())


@pytest.mark.filterwarnings("ignore:something besides foretune")
@pytest.mark.parametrize("name", SCHEDULERS)
def test_groups_show_the_applied_rate_under_an_undeclared_scheduler(name):
    optimizer = sgd(0.1)
    scheduler = SCHEDULERS[name](optimizer)
    binding = bound(optimizer, lr=0.037)
    for _ in range(12):
        before = optimizer.param_groups[0]["lr"]
        assert [before, optimizer.param_groups[0]["lr"]] == pytest.approx(update(optimizer) * 2)
        scheduler.step()
    binding.release()
    assert scheduler.optimizer is optimizer


@pytest.mark.filterwarnings("ignore:something besides foretune")
def test_a_warm_up_by_hand_beside_an_undeclared_scheduler_is_scaled_with_it():
    def train(optimizer, bind):
        scheduler, used = shapes.ExponentialLR(optimizer, 0.9), []
        binding = bind and bound(optimizer, lr=0.037)
        for k in range(8):
            if k <= 4:
                optimizer.param_groups[0]["lr"] = 0.1 * k / 4
            used += update(optimizer)
            scheduler.step()
        assert not bind or binding.step == 8
        return np.array(used)

    assert train(sgd(0.1), True) == pytest.approx(0.37 * train(sgd(0.1), False))


def test_weight_averaging_takes_over_from_a_declared_scheduler(few_objects):
    def train(bind):
        optimizer = sgd(0.1)
        scheduler = shapes.ExponentialLR(optimizer, 0.9)
        bind and bound(optimizer, scheduler=scheduler, lr=0.037)
        return np.append(rates(optimizer, scheduler, 9), rates(optimizer, SWALR(optimizer, 0.01, 4), 6))

    assert train(True) == pytest.approx(0.37 * train(False))


def test_a_function_is_no_scheduler():
    with pytest.raises(UsageError, match="step"):
        bound(sgd(0.1), scheduler=lambda k: 1 / (k + 1), lr=0.1)


def test_a_declared_scheduler_is_silent_and_groups_show_the_applied_rate():
    optimizer = sgd(0.1)
    scheduler = shapes.ReduceLROnPlateau(optimizer, factor=0.5, patience=0)
    with warnings.catch_warnings(action="error"):
        binding = bound(optimizer, scheduler=scheduler, lr=0.4)
        for expected in (0.4, 0.4, 0.2, 0.1):
            assert optimizer.param_groups[0]["lr"] == pytest.approx(expected)
            assert update(optimizer) == pytest.approx([expected])
            scheduler.step(1.0)
    binding.release()
    assert scheduler.optimizer is optimizer


@pytest.mark.parametrize("built_with", [0.137, 0.001])
@pytest.mark.parametrize("write", ["multiply", "from the config", "from the optimiser's"])
def test_a_rate_written_by_hand_is_announced_once_and_never_applied_twice(write, built_with):
    optimizer = sgd(built_with)
    bound(optimizer, Constant(), lr=0.137)
    group, used = optimizer.param_groups[0], []
    with warnings.catch_warnings(record=True, action="always") as caught:
        for k in range(1, 5):
            source = {"multiply": group["lr"] * 2 ** (k - 1), "from the config": 0.137}.get(write, built_with)
            group["lr"] = source / 2**k
            used += update(optimizer)
    assert used == pytest.approx(0.137 / 2 ** np.arange(1, 5))
    assert len(caught) == 1


def test_groups_keep_their_ratios_and_zero_stays_zero():
    optimizer = sgd(0.01, 0.1, 0.0, weight_decay=0.5, momentum=0.9)
    optimizer.param_groups[0].update(weight_decay=0, momentum=0)
    table = Table([0, 1, 2], lr=[0.1, 0, 0.4], weight_decay=[0.5, 0, 0.2], momentum=[0.9, 0, 0.5])
    binding = bound(optimizer, table, lr=0.1, weight_decay=0.5, momentum=0.9)
    rates(optimizer, steps=2)
    optimizer.add_param_group({"params": [torch.zeros(1)], "lr": 0.05})
    binding.applied()
    update(optimizer)
    assert [group["lr"] for group in optimizer.param_groups] == pytest.approx([0.04, 0.4, 0, 0.2])
    assert [group["weight_decay"] for group in optimizer.param_groups] == [0, 0.2, 0.2, 0.2]
    assert [group["momentum"] for group in optimizer.param_groups] == [0, 0.5, 0.5, 0.5]
    assert binding.applied() == {"lr": 0.4, "weight_decay": 0.2, "momentum": 0.5}


@pytest.mark.parametrize("kind", [torch.optim.SGD, torch.optim.RMSprop, torch.optim.Adam])
def test_a_momentum_of_zero_is_no_trap(kind):
    def last_move(momentum):
        optimizer = kind([torch.zeros(1)])
        bound(optimizer, Table([0, 1], momentum=[0, momentum]), momentum=0)
        return rates(optimizer, steps=3)[-1]

    assert last_move(0.5) > 1.05 * last_move(0)


def test_loaded_state_keeps_its_moments_and_loses_its_controls():
    donor = torch.optim.AdamW([torch.zeros(1)], lr=0.5, weight_decay=0.3, betas=(0.7, 0.99))
    rates(donor, steps=3)
    optimizer = torch.optim.AdamW([torch.zeros(1)])
    with warnings.catch_warnings(action="error"):
        binding = bound(optimizer, Constant(), lr=0.01, weight_decay=0.02, momentum=0.8)
        optimizer.load_state_dict(donor.state_dict())
        group = optimizer.param_groups[0]
        assert (group["lr"], group["weight_decay"], group["betas"][0]) == (0.01, 0.02, 0.8)
        update(optimizer)
    assert optimizer.state[group["params"][0]]["step"] == 4
    assert binding.applied() == {"lr": 0.01, "weight_decay": 0.02, "momentum": 0.8}


@pytest.mark.filterwarnings("ignore:something besides foretune")
@pytest.mark.parametrize("declared", [True, False])
@pytest.mark.parametrize("name", [None, *SCHEDULERS])
def test_rates_are_the_same_with_and_without_an_interruption(name, declared, few_objects):
    def start(order, state=None):
        optimizer, scheduler = sgd(0.1), None
        for action in order:
            if action == "build" and name:
                scheduler = SCHEDULERS[name](optimizer)
            elif action == "bind":
                bound(optimizer, scheduler=scheduler if declared else None, step=17 if state else 0, lr=0.037)
            elif action == "load":
                optimizer.load_state_dict(state[0])
            elif action == "load scheduler" and name:
                scheduler.load_state_dict(copy.deepcopy(state[1]))
        return optimizer, scheduler

    optimizer, scheduler = start(["build", "bind"])
    rates(optimizer, scheduler, 17)
    state = reloaded([optimizer.state_dict(), scheduler and scheduler.state_dict()])
    expected = rates(optimizer, scheduler, 23).tolist()
    for order in itertools.permutations(["build", "bind", "load", "load scheduler"]):
        if order.index("build") < order.index("load scheduler"):
            assert rates(*start(order, state), 23).tolist() == expected, order


@pytest.mark.parametrize("load_first", [True, False])
def test_a_checkpoint_from_before_foretune_goes_on_with_its_shape(load_first):
    donor = sgd(0.1)
    donor_scheduler = shapes.ExponentialLR(donor, 0.9)
    rates(donor, donor_scheduler, 17)
    optimizer = sgd(0.1)
    scheduler = shapes.ExponentialLR(optimizer, 0.9)
    load_first or bound(optimizer, scheduler=scheduler, step=17, lr=0.037)
    optimizer.load_state_dict(donor.state_dict())
    scheduler.load_state_dict(donor_scheduler.state_dict())
    load_first and bound(optimizer, scheduler=scheduler, step=17, lr=0.037)
    assert rates(optimizer, scheduler, 5) == pytest.approx(0.37 * rates(donor, donor_scheduler, 5))


def test_a_state_of_the_first_version_resumes_and_a_newer_one_is_refused():
    optimizer = sgd(0.1)
    scheduler = shapes.ExponentialLR(optimizer, 0.5)
    state = optimizer.state_dict()
    note = {"version": 1, "controls": {"lr": [0, 0.1, [0.025], True]}, "last_moving": [0.2]}
    state["param_groups"][0] |= {"lr": 0.1, "foretune": json.dumps(note)}
    bound(optimizer, scheduler=scheduler, step=2, lr=0.4)
    optimizer.load_state_dict(state)
    assert rates(optimizer, scheduler, 2) == pytest.approx([0.1, 0.05])
    state["param_groups"][0]["foretune"] = json.dumps(note | {"version": 99})
    with pytest.raises(UsageError, match="newer foretune"):
        optimizer.load_state_dict(state)
    assert rates(optimizer, scheduler, 1) == pytest.approx([0.025])


def by_hand(write, k, rate):
    """The rate that user's code writes before update k, or None."""
    warm_up = 0.1 * (k + 1) / 8
    return {
        "cosine": warm_up if k < 8 else 0.05 * (1 + math.cos(math.pi * (k - 8) / 33)),
        "from the peak": 0.05 * (1 + math.cos(math.pi * k / 41)),
        "each epoch": 0.05 * (1 + math.cos(math.pi * k / 41)) if k % 5 == 0 else None,
        "steps": 0.1 * 0.5 ** (k // 9),
        "halving": rate * 0.5 if k % 9 == 0 else None,
        "gentle": rate * 0.97,
        "warm-up, then cuts": warm_up if k < 8 else rate * math.sqrt(0.1) if k % 15 == 0 else None,
        "warm-up, then odd decay": warm_up if k < 8 else rate * 0.01 ** (1 / 77),
        "odd decay": rate * 0.01 ** (1 / 77),
        "varying decay": rate * (k + 1) / (k + 2),
        "subtracting": rate - 0.1 / 77,
    }[write]


@pytest.mark.filterwarnings("ignore:something besides foretune")
@pytest.mark.parametrize("scale", [0.5, 0.37, 3.3])
@pytest.mark.parametrize(
    ("write", "shows"),
    [
        *[(each, True) for each in ("cosine", "from the peak", "each epoch", "steps", "halving", "gentle")],
        ("warm-up, then cuts", True),
        *[(each, False) for each in ("warm-up, then odd decay", "odd decay", "varying decay", "subtracting")],
    ],
)
def test_code_that_writes_the_rate_keeps_its_shape_under_a_policys_factor(write, shows, scale, few_objects):
    def train(optimizer, updates, binding=None):
        used = []
        for k in updates:
            if (rate := by_hand(write, k, optimizer.param_groups[0]["lr"])) is not None:
                optimizer.param_groups[0]["lr"] = rate
            used += update(optimizer)
            if binding and shows:
                assert optimizer.param_groups[0]["lr"] == pytest.approx(used[-1], rel=1e-11)
        return np.array(used)

    def steered(step):
        optimizer = sgd(0.1)
        binding = Binding(optimizer, None, {"lr": 0.1}, step=step, steps=STEPS)
        binding.follow(plan_of(Linear(), lr=0.1 * scale), Linear())
        return optimizer, binding

    expected = scale * train(sgd(0.1), range(STEPS))
    optimizer, binding = steered(0)
    assert train(optimizer, range(17), binding) == pytest.approx(expected[:17])
    state = reloaded(optimizer.state_dict())
    rest = train(optimizer, range(17, STEPS), binding)
    assert rest == pytest.approx(expected[17:])
    optimizer, binding = steered(17)
    optimizer.load_state_dict(state)
    assert train(optimizer, range(17, STEPS)).tolist() == rest.tolist()


@pytest.mark.filterwarnings("ignore:something besides foretune")
def test_a_decay_that_starts_in_the_warm_up_does_not_stay_there():
    optimizer, used = sgd(0.1), []
    bound(optimizer, lr=0.1)
    for _ in range(4):
        used += update(optimizer)
        optimizer.param_groups[0]["lr"] *= 0.97
    assert used[1:] == pytest.approx(0.1 * 0.97 ** np.arange(1, 4))


@pytest.mark.filterwarnings("ignore:something besides foretune")
def test_a_rate_written_inside_the_closure_is_scaled_and_watchers_see_the_gradients():
    optimizer, seen = sgd(0.1), []
    weight, binding = optimizer.param_groups[0]["params"][0], bound(optimizer, lr=0.01)
    binding.watch(lambda: seen.append(weight.grad.item()), lambda: seen.append(binding.clock))

    def closure():
        optimizer.param_groups[0]["lr"] = 0.077
        weight.grad = torch.full_like(weight, 7)

    optimizer.step(closure)
    optimizer.step(closure=closure)
    assert weight.item() == pytest.approx(-2 * 7 * 0.0077)
    assert binding.applied() == pytest.approx({"lr": 0.0077})
    assert seen == [7, 1, 7, 2]


def test_a_scheduler_of_any_class_is_driven_and_stays_itself():
    class Halving:
        def step(self):
            optimizer.param_groups[0]["lr"] = float(optimizer.param_groups[0]["lr"]) * 0.4321987

    optimizer = sgd(0.1)
    schedulers = [Halving(), shapes.ExponentialLR(optimizer, 0.9)]
    keys = schedulers[1].state_dict().keys()
    binding = bound(optimizer, scheduler=schedulers, lr=0.037)
    for k in range(4):
        assert [optimizer.param_groups[0]["lr"], *update(optimizer)] == pytest.approx(
            [0.037 * (0.9 * 0.4321987) ** k] * 2
        )
        for scheduler in schedulers:
            scheduler.step()
    assert (schedulers[1].optimizer, schedulers[1].state_dict().keys()) == (optimizer, keys)
    assert type(pickle.loads(pickle.dumps(schedulers[1]))) is shapes.ExponentialLR
    binding.release()
    assert list(map(type, schedulers)) == [Halving, shapes.ExponentialLR]


def test_past_the_end_the_last_moving_rate_holds():
    optimizer = sgd(0.1)
    bound(optimizer, Table([0, STEPS], lr=[0.4, 0]), lr=0.1)
    assert rates(optimizer, steps=STEPS + 3)[-4:] == pytest.approx([0.01] * 4)


@pytest.mark.parametrize("fused", [False, True])
def test_the_clock_skips_what_mixed_precision_skips(fused):
    weight = nn.Parameter(torch.zeros(2))
    optimizer = torch.optim.AdamW([weight], fused=fused)
    binding, scaler = bound(optimizer, lr=0.1), torch.amp.GradScaler("cpu")
    for factor in (1.0, float("inf"), 1.0):
        optimizer.zero_grad()
        scaler.scale(weight.sum() * factor).backward()
        scaler.step(optimizer)
        scaler.update()
    assert binding.step == optimizer.state[weight]["step"] == 2


class Elsewhere(torch.Tensor):
    """A tensor that says it is on a device."""

    is_cpu = False


class Reads(TorchFunctionMode):
    """Lists every call that brings a tensor's value to Python, and so would wait for a GPU."""

    NAMES = "item tolist numpy cpu __bool__ __float__ __int__ __index__ __array__ __format__ equal is_nonzero"

    def __init__(self):
        super().__init__()
        self.seen = []

    def __torch_function__(self, function, types, args=(), kwargs=None):
        if function.__name__ in self.NAMES.split():
            self.seen.append(function.__name__)
        return function(*args, **(kwargs or {}))


@pytest.mark.parametrize("live", [True, False])
@pytest.mark.parametrize("name", [None, "lambda", "cosine", "sequential"])
@pytest.mark.parametrize("rate", [0.1, torch.tensor(0.1)], ids=["float", "tensor"])
def test_no_tensor_is_read_between_reports(rate, name, live):
    def reads(bind):
        model = nn.Sequential(nn.Linear(2, 2), nn.Dropout())
        optimizer = torch.optim.SGD(model.parameters(), lr=copy.deepcopy(rate), momentum=0.9, fused=True)
        scheduler = name and SCHEDULERS[name](optimizer)
        start = {"weight_decay": 0.1, "momentum": 0.8, "dropout": 0.2} | ({"lr": 0.037} if live else {})
        binding = bind and bound(optimizer, model=model, scheduler=scheduler, **start)
        with Reads() as mode:
            for _ in range(STEPS):
                model(torch.ones(2)).sum().backward()
                optimizer.step()
                scheduler and scheduler.step()
        assert not bind or binding.applied()["lr"] > 0
        return mode.seen

    assert len(reads(True)) <= (0 if live else len(reads(False)))
    with Reads() as mode:
        float(torch.ones(())), torch.ones(()).item(), bool(torch.ones(()))
    assert len(mode.seen) == 3


def test_overflow_flags_stay_on_their_device_until_the_report():
    def start(step=0):
        weight = torch.zeros(1)
        optimizer = torch.optim.SGD([weight], fused=True)
        return optimizer, bound(optimizer, Table([0, 10], lr=[1, 11]), step=step, lr=1)

    def train(optimizer, flags):
        weight = optimizer.param_groups[0]["params"][0].zero_()
        for flag in flags:  # as GradScaler.step does it
            weight.grad, optimizer.found_inf = torch.ones(1), torch.tensor(flag).as_subclass(Elsewhere)
            optimizer.step()
        return weight

    optimizer, binding = start()
    with Reads() as mode:
        weight = train(optimizer, [1.0, 0.0, 1.0, 0.0])
    assert (mode.seen, weight.item(), binding.step) == ([], -(2 + 4), 2)
    state = optimizer.state_dict()
    resumed, again = start(step=2)
    again.on_load = lambda: again.resume_interval(0)
    resumed.load_state_dict(state)
    for each, its_binding in ((optimizer, binding), (resumed, again)):
        assert train(each, [0.0]).item() == -5
        assert its_binding.applied() == pytest.approx({"lr": (2 + 4 + 5) / 3})
        assert train(each, [0.0]).item() == -4  # the report has set the plan back by the skipped updates


@pytest.mark.filterwarnings("ignore:something besides foretune")
@pytest.mark.parametrize("seed", range(12))
def test_the_short_lane_does_what_the_long_way_does(seed, few_objects):
    def train(**closure):  # with any argument, an update takes the long way
        dice, model, optimizer = np.random.default_rng(seed), nn.Dropout(), sgd(0.1, 0.03, weight_decay=0.1)
        knots = np.sort(dice.integers(90, size=4)).repeat(2)
        steps = {name: np.roll(dice.random(4).repeat(2), 1) for name in ("dropout", "weight_decay")}
        table = Table(knots, lr=dice.random(8), **steps)
        scheduler = shapes.StepLR(optimizer, 7) if seed % 3 == 1 else None
        binding, seen = bound(optimizer, table, model, scheduler, lr=0.2, dropout=0.1, weight_decay=0.1), []
        binding.watch(after=lambda: binding.clock == 50 and seen.append("woken"))
        binding.idle_until(50)
        for k in range(100):
            group, event = optimizer.param_groups[0], dice.integers(40)
            if seed % 3 == 2 or event == 0:
                group["lr"] = group["lr"] * 0.5 if event == 0 else 0.1 / (1 + k / 77)
            if event == 1:
                group["weight_decay"] = 0.7
            elif event == 2:
                optimizer.load_state_dict(optimizer.state_dict())
            elif event == 3:
                seen.append(binding.applied())
            elif event == 4:
                optimizer.add_param_group({"params": [torch.zeros(1)]})
                scheduler = None
            optimizer.step(**closure)
            scheduler and scheduler.step()
            seen.append([model.p, [(each["lr"], each["weight_decay"]) for each in optimizer.param_groups]])
            if k == 60:
                binding.unwatch()
        return [*seen, binding.applied(), binding.step]

    assert train() == train(closure=None)


@pytest.mark.filterwarnings("error:something besides foretune")
def test_a_distributed_checkpoint_is_no_update():
    from torch.distributed.checkpoint import state_dict as states

    def start(step):
        model = nn.Linear(1, 1, bias=False).double().requires_grad_()
        optimizer = torch.optim.SGD(model.parameters(), lr=0.1, momentum=1e-12)
        return model, optimizer, bound(optimizer, step=step, lr=0.037)

    with torch.no_grad():
        model, optimizer, _ = start(0)
        rates(optimizer, steps=17)
        state = copy.deepcopy(states.get_optimizer_state_dict(model, optimizer))
        model, resumed, binding = start(17)
        states.set_optimizer_state_dict(model, resumed, state)
        assert (rates(resumed, steps=5).tolist(), binding.step) == (rates(optimizer, steps=5).tolist(), 22)


def test_a_compiled_step_follows_the_plan_without_compiling_again():
    graphs = []
    optimizer = sgd(torch.tensor(0.1, dtype=torch.float64))
    scheduler = shapes.ExponentialLR(optimizer, 0.9)
    binding, weight = bound(optimizer, scheduler=scheduler, lr=0.037), optimizer.param_groups[0]["params"][0]
    weight.grad = torch.ones_like(weight)

    @torch.compile(backend=lambda graph, _: graphs.append(graph) or graph.forward)
    def step():
        optimizer.step()
        scheduler.step()

    for k in range(12):
        step()
        if k == 1:
            compiled = len(graphs)
        if k == 5:
            optimizer.load_state_dict(reloaded(optimizer.state_dict()))
    assert -weight.item() == pytest.approx(sum(0.037 * 0.9**k for k in range(12)))
    assert (binding.step, len(graphs)) == (12, compiled)
    assert compiled


@pytest.mark.parametrize(
    "kind",
    [
        kind
        for kind in vars(torch.optim).values()
        if isinstance(kind, type) and kind is not torch.optim.Optimizer
    ],
)
def test_every_optimiser_follows_the_plan_or_is_refused(kind):
    def train(bind):
        weight = nn.Parameter(torch.linspace(1, 2, 4).reshape(2, 2))
        optimizer = kind([weight], lr=0.1)
        bind and bound(optimizer, Table([0, 4], lr=[0.1, 0.5]), lr=0.1)

        def closure():
            weight.grad = (
                weight.detach().to_sparse() if kind is torch.optim.SparseAdam else weight.detach() * 1
            )
            return weight.detach().square().sum() / 2

        for k in range(4):
            if not bind:
                optimizer.param_groups[0]["lr"] = 0.1 + k / 10
            optimizer.step(closure)
        return weight.detach()

    if kind is torch.optim.Rprop:
        with pytest.raises(UsageError, match="picks its own rate"):
            train(True)
    else:
        torch.testing.assert_close(train(True), train(False))


def test_a_step_that_calls_its_parents_counts_once():
    class Child(torch.optim.SGD):
        def step(self, closure=None):
            return super().step(closure)

    sgd(0.1)
    optimizer = Child([torch.zeros(1)])
    binding = bound(optimizer, lr=0.1)
    rates(optimizer, steps=3)
    assert binding.step == 3


def test_every_dropout_is_reached_before_the_forward_pass():
    model = nn.ModuleList(nn.TransformerEncoderLayer(8, 2, 8) for _ in range(2))
    optimizer, seen = sgd(0.1), []
    targets = {"late": "1.self_attn", "smoothing": seen.append}
    table = Table([0, 1], dropout=[0.2, 0.3], smoothing=[1, 2])
    binding = bound(optimizer, table, model, targets=targets, dropout=0.2, late=0.5, smoothing=1)
    for expected in (0.2, 0.3):
        assert {module.p for module in model.modules() if isinstance(module, nn.Dropout)} == {expected}
        assert [layer.self_attn.dropout for layer in model] == [expected, 0.5]
        update(optimizer)
    assert seen == [1, 2]
    assert binding.applied() == pytest.approx({"dropout": 0.25, "late": 0.5, "smoothing": 1.5, "lr": 0.1})


@pytest.mark.parametrize(
    ("name", "model", "message"),
    [
        ("dropout", None, "pass the model"),
        ("dropout", nn.Linear(1, 1), "no free dropout"),
        ("dropout", nn.LSTM(1, 1), "no free dropout"),
        ("temperature", None, "no such setting"),
        ("beta2", None, "no such setting"),
    ],
)
def test_a_live_parameter_bound_to_nothing_is_an_error(name, model, message):
    with pytest.raises(UsageError, match=f"{name}.*bound to nothing.*{message}"):
        Binding(sgd(0.1), model, {name: 0.1})


def test_other_mistakes_are_named():
    with pytest.raises(UsageError, match="Optimizer first"):
        Binding(nn.Linear(1, 1), None, {"lr": 0.1})
    with pytest.raises(UsageError, match="another optimiser"):
        Binding(sgd(0.1), None, {"lr": 0.1}, shapes.StepLR(sgd(0.1), 1))
    with pytest.raises(UsageError, match="between 0 and 1"):
        bound(sgd(0.1), model=nn.Dropout(), dropout=1.08)
    with pytest.raises(UsageError, match="below 1"):
        bound(torch.optim.Adam([torch.zeros(1)]), beta2=1.0)
    with pytest.raises(UsageError, match="patterns of module names"):
        bound(sgd(0.1), model=nn.Dropout(), targets={"dropout": nn.Dropout()}, dropout=0.1)
    with pytest.raises(UsageError, match="finite"):
        bound(sgd(0.1), lr=float("nan"))


def test_release_and_binding_again_end_the_control():
    optimizer = sgd(0.1)
    first = bound(optimizer, lr=0.1)
    second = bound(optimizer, Constant(), lr=0.2)
    assert update(optimizer) == update(copy.deepcopy(optimizer)) == pytest.approx([0.2])
    second.release()
    optimizer.param_groups[0]["lr"] = 0.7
    assert update(optimizer) == pytest.approx([0.7])
    assert (first.step, second.step) == (0, 1)
