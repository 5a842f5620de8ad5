"""The paper's claims, each with the rule that decides it."""

from collections.abc import Callable, Mapping
from dataclasses import dataclass
from functools import partial

import numpy as np

from benchmarks.estimates import Estimate, range_of, student
from benchmarks.harness import table
from benchmarks.paper import ablations, synthetic
from benchmarks.paper.comparison import MISSING, accuracies, applied, controls_of
from benchmarks.paper.forecasts import Check
from benchmarks.paper.searches import TITLES, Results
from benchmarks.paper.speed import Costs
from benchmarks.paper.verdicts import HELD, Verdict, above, below, gain, spread_ratio
from foretune.records.curve import Floats

MATCHES = -1  # percent: a smaller deficit counts as a match
REACHED = 0.95  # of the mean final accuracy of "human"
MARKED = 1.5  # the factor that makes a rise or a fall of a control
CLOSE = 5  # percent of the real accuracy
THOUSANDS = 2000


@dataclass(frozen=True)
class Claim:
    """`decide` takes what is known under each of the names that it `needs`. None: no claim on this task."""

    words: str
    rule: str
    needs: tuple[str, ...]
    decide: Callable[..., Verdict | None]


def _final(bar: float, ours: dict, theirs: dict) -> Verdict:
    return above(gain(accuracies(ours)[:, -1], accuracies(theirs)[:, -1]), bar)


def _area(ours: dict, theirs: dict) -> Verdict:
    return above(gain(accuracies(ours)[:, 1:].mean(1), accuracies(theirs)[:, 1:].mean(1)), 0)


def share_to_reach(curve: Floats, level: float) -> float:
    """The share of a run after which its curve first reaches `level`; all of it, if it never does."""
    if (after := int(np.argmax(curve >= level))) == 0:
        return float(curve[0] < level)
    return float(np.interp(level, curve[after - 1 : after + 1], [after - 1, after])) / (len(curve) - 1)


def _sooner(ours: dict, human: dict) -> Verdict:
    level = REACHED * accuracies(human)[:, -1].mean()
    return below(
        gain(*([share_to_reach(curve, level) for curve in accuracies(one)] for one in (ours, human))), 0
    )


def _less_stable(ours: dict, theirs: dict) -> Verdict:
    return above(spread_ratio(accuracies(ours)[:, -1], accuracies(theirs)[:, -1]), 1, ".1f")


def _close(check: Check) -> Verdict:
    return below(student(100 * check.held_out.errors / check.held_out.real.mean()), CLOSE, ".1f")


def _informed(check: Check) -> Verdict:
    return below(gain(check.held_out.errors, check.typical_errors), 0, "+.0f")


def _in_every_run(factors: list[float]) -> Verdict:
    return above(range_of(factors), MARKED, ".2f")


def _warms_up_and_decays(result: dict) -> Verdict:
    return _in_every_run([rates.max() / max(rates[0], rates[-1]) for rates in applied(result, "lr")])


def _decay_comes_early(result: dict) -> Verdict:
    thirds = [np.array_split(values, min(len(values), 3)) for values in applied(result, "weight_decay")]
    return _in_every_run([parts[0].mean() / parts[-1].mean() for parts in thirds])


def _dropout_rises(result: dict) -> Verdict | None:
    if not (dropouts := [applied(result, name) for name in controls_of(result) if "dropout" in name]):
        return None
    means = [np.mean(run, axis=0) for run in zip(*dropouts, strict=True)]
    return _in_every_run([mean[-1] / max(mean[0], 1e-3) for mean in means])


def _slower_with_more_momentum(ours: dict, human: dict) -> Verdict | None:
    if "momentum" not in controls_of(ours):
        return None

    def means(result: dict, control: str) -> Floats:
        return np.array([values.mean() for values in applied(result, control)])

    rates = means(human, "lr") / means(ours, "lr")
    frictions = (1 - means(human, "momentum")) / (1 - means(ours, "momentum"))
    return _in_every_run(np.minimum(rates, frictions).tolist())


def _quicker(ratio: str, costs: Costs) -> Verdict:
    value = getattr(costs, ratio)
    return Verdict(above(Estimate(value, value, value), THOUSANDS).outcome, f"{value:,.0f}")


def _beats(words: str, *methods: str) -> Claim:
    return Claim(words, "gain in final accuracy, %: above 0", methods, partial(_final, 0))


def _matches(words: str, *methods: str) -> Claim:
    return Claim(words, f"gain in final accuracy, %: above {MATCHES}", methods, partial(_final, MATCHES))


def _faster(words: str, *methods: str) -> Claim:
    return Claim(words, "gain in area under the curve, %: above 0", methods, _area)


def _speed(words: str, ratio: str) -> Claim:
    return Claim(words, f"speed-up: above {THOUSANDS:,}", ("costs",), partial(_quicker, ratio))


def _shape(words: str, ratio: str, decide: Callable[..., Verdict | None], *methods: str) -> Claim:
    return Claim(words, f"{ratio}: above {MARKED} in every run", methods, decide)


OF_THE_PAPER = (
    _matches('SimPLe matches or beats "human"', "simple", "human"),
    _beats("SimPLe beats PPO", "simple", "ppo"),
    _faster('SimPLe converges faster than "human"', "simple", "human"),
    Claim(
        "The same, by time to a level",
        f'change in steps to {REACHED:.0%} of the final accuracy of "human", %: below 0',
        ("simple", "human"),
        _sooner,
    ),
    _faster('PPO converges faster than "human"', "ppo", "human"),
    Claim(
        "PPO is less stable than SimPLe",
        "ratio of standard deviations: above 1",
        ("ppo", "simple"),
        _less_stable,
    ),
    Claim(
        "Forecasts are close to real curves", f"error, % of the accuracy: below {CLOSE}", ("check",), _close
    ),
    Claim("They beat the median curve", "change in error, %: below 0", ("check",), _informed),
    _shape("SimPLe's rate warms up, then decays", "peak over the higher end", _warms_up_and_decays, "simple"),
    _shape("Its weight decay is high early", "first third over last", _decay_comes_early, "simple"),
    _shape("Its dropout rises", "last interval over first", _dropout_rises, "simple"),
    _shape(
        'It takes a lower rate and more momentum than "human"',
        "the smaller of the ratios of rate and of 1 - momentum",
        _slower_with_more_momentum,
        "simple",
        "human",
    ),
    _speed("Simulation is thousands of times faster", "speed_up"),
)
BEYOND_THE_PAPER = (
    _matches("SimPLe matches or beats tuned linear decay", "simple", "linear"),
    _faster("SimPLe converges faster than tuned linear decay", "simple", "linear"),
    _matches("SimPLe matches or beats PBT", "simple", "pbt"),
    _beats('Tuned linear decay beats "human"', "linear", "human"),
    _beats("With half the runs, the default recipe beats SimPLe", "default", "simple"),
    _matches("With half the runs, it matches or beats tuned linear decay", "default", "linear"),
    _speed("Simulation is thousands of times faster, all costs counted", "whole_speed_up"),
)


def claims_by_task(results: Results, checks: Mapping[str, Check], costs: Mapping[str, Costs]) -> str:
    known = {
        **results,
        **{(name, "check"): check for name, check in checks.items()},
        **{(name, "costs"): one for name, one in costs.items()},
    }

    def row(claim: Claim) -> list[str]:
        verdicts = {
            name: claim.decide(*(known[name, need] for need in claim.needs))
            for name in TITLES
            if all((name, need) in known for need in claim.needs)
        }
        outcomes = [verdict.outcome for verdict in verdicts.values() if verdict]
        cells = [str(verdicts.get(name, MISSING) or "") for name in TITLES]
        return [claim.words, claim.rule, f"{outcomes.count(HELD)} of {len(outcomes)}", *cells]

    return "\n\n".join(
        table([title, "Rule", "Held on", *TITLES.values()], map(row, claims))
        for title, claims in (("The paper's claim", OF_THE_PAPER), ("Beyond the paper", BEYOND_THE_PAPER))
    )


def claims_on_the_method(sampled: synthetic.Sampled | None, ablated: ablations.Ablations | None) -> str:
    def lead(decide: Callable, arm: str, measure: str) -> Verdict | None:
        return ablated and decide(ablated.lead(arm, measure), 0, "+.2f")

    rows = [
        (
            "Digits keep the diversity of curves",
            f"KS distance: below {synthetic.FURTHEST} for both layouts and every seed",
            sampled
            and below(
                range_of([sampled.distances(model) for model in synthetic.DIGITS]), synthetic.FURTHEST, ".3f"
            ),
        ),
        (
            "An L2 loss collapses them",
            "interquartile range of alpha over the true one: below 0.5 for every seed",
            sampled and below(range_of(sampled.spreads("l2") / sampled.spreads("truth")), 0.5, ".2f"),
        ),
        (
            "Beta 0.8 forecasts better than 1",
            "change in error, points: below 0",
            lead(below, ablations.UNWEIGHTED, "error"),
        ),
        (
            "Beta 0.8 gives a better policy than 1",
            "gain in test accuracy, points: above 0",
            lead(above, ablations.UNWEIGHTED, "final"),
        ),
        (
            "A policy learns faster from the forecaster's weights",
            "gain in simulated accuracy over all practice, points: above 0",
            lead(above, ablations.RANDOM, "simulated"),
        ),
        (
            "That shows in real runs",
            f"gain in test accuracy after {ablations.EARLY} batches, points: above 0",
            lead(above, ablations.RANDOM, "early"),
        ),
        (
            "And it lasts",
            f"the same after {ablations.BATCHES[-1]} batches",
            lead(above, ablations.RANDOM, "final"),
        ),
    ]
    return table(["On the method", "Rule", "Verdict"], [(*row[:2], row[2] or MISSING) for row in rows])
