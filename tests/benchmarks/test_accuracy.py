import numpy as np
import pytest

from benchmarks.forecast import baselines, finals, what_if
from benchmarks.forecast.cases import Case, real_schedule
from foretune import Curve
from foretune.records.protocols import Paths, Setup
from pretraining.corpus import Record

STEPS = np.arange(1, 101) * 10


def annealed(rates):
    return 2 + 3 * np.cumsum(rates * 10) ** -0.43 - 0.2 * (1 - rates / np.maximum.accumulate(rates))


def run(rates, name=None):
    return Curve(STEPS, {"val_loss": annealed(rates)}, {"lr": rates}, name=name)


class Law:
    """A forecaster that knows the law behind `run`, and must be given only the past."""

    def sample(self, curve, metric, *, until, plan, samples=1, **_):
        assert curve.last_step < until
        future = STEPS[len(curve) :]
        rates = np.r_[curve.control("lr")[1], plan(future - 5)["lr"]]
        return Paths(future, annealed(rates)[len(curve) :] * np.linspace(0.99, 1.01, samples)[:, None])


def test_the_laws_recover_curves_that_follow_them():
    constant, cosine = (Case("", run(rates)) for rates in (np.full(100, 0.1), 0.1 * np.cos(STEPS / 700) ** 2))
    assert baselines.laws(constant, 250)["Power law"] == pytest.approx([constant.final] * 2, rel=1e-4)
    assert baselines.laws(cosine, 250)["Annealing law"] == pytest.approx([cosine.final] * 2, rel=1e-3)
    assert baselines.laws(cosine, 255)["Last value"] == [cosine.curve.until(250).last("val_loss")]


def test_the_real_schedule_holds_each_rate_from_the_point_before():
    curve = Curve([0, 10, 15, 20], {"val_loss": [4, 3, 2, 1]}, {"lr": [9, 1, None, 2]})
    plan = real_schedule(curve).plan(curve, Setup({}))
    assert plan(np.array([0, 9, 10, 14, 19]))["lr"].tolist() == [1, 1, 2, 2, 2]


def test_a_perfect_forecaster_meets_every_target():
    held, late = np.full(100, 0.1), STEPS > 600
    factors = {"halve": 0.5, "double": 2, "decay": (1010 - STEPS) / 410}
    records = [Record("a", run(held, "keep"))]
    records += [
        Record("a", run(held * np.where(late, factor, 1), name), 0, 600) for name, factor in factors.items()
    ]
    predicted, real = what_if.decay_gains(records, Law()).T
    assert predicted == pytest.approx(real)
    assert len(real) == 1
    assert what_if.best_branches(records, Law(), 10) == [what_if.Choice("decay", "decay")]
    assert what_if.errors_with_context(records, Law()).max() < 1e-9
    errors = finals.our_errors([Case("", record.curve) for record in records], Law())
    assert np.abs(errors[..., 0]).max() < 1e-9
    assert finals.Errors(errors, {}).covered.all()


def test_the_ratio_is_to_the_best_variant_of_the_best_baseline():
    ours = np.tile([-0.02, -0.05, -0.01], (9, 2, 1))
    theirs = {"weak": np.full((9, 2, 1), 0.5), "strong": np.tile([[0.3, -0.08], [0.01, 0.3]], (9, 1, 1))}
    mean, worst, coverage, _ = finals.targets({"runs": finals.Errors(ours, theirs)})
    assert mean[2:] == ("0.71 (0.71 to 0.71)", False)
    assert worst[2:] == ("2.00 (runs)", False)
    assert coverage[2] == "0.0%"
