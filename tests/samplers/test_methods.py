"""What is particular to each sampler, against an oracle where there is one."""

import itertools
import math

import numpy as np
import optuna
import pytest
from scipy import optimize, stats

import foretune as ft
from foretune.samplers import CMAES, GP, Grid, bayesian
from foretune.samplers.history import History
from foretune.samplers.simplex import descend
from foretune.samplers.tpe import Kernels, Table


def cube(columns):
    return {f"x{index}": ft.Float(0, 1) for index in range(columns)}


def vector(config):
    return np.array(list(config.values()))


def test_a_grid_of_48_cells_takes_48_trials(bench):
    space = {"a": ft.Int(1, 4), "b": ft.Choice([None, "x", 2.5]), "c": ft.Float(0, 0.3, step=0.1)}
    configs = bench("grid", space).run(lambda config: 0, 60).configs
    cells = itertools.product([1, 2, 3, 4], [None, "x", 2.5], [0.0, 0.1, 0.2, 0.3])
    assert sorted(repr(tuple(config.values())) for config in configs) == sorted(map(repr, cells))


def test_a_grid_spans_a_log_integer_and_refines_itself(bench):
    def values(sampler, parameter, count):
        return [config["n"] for config in bench(sampler, {"n": parameter}).run(lambda c: 0, count).configs]

    assert values(Grid(points=4), ft.Int(1, 1000, log=True), 9) == [1, 10, 100, 1000]
    assert values("grid", ft.Int(16, 256, log=True), 5) == [16, 64, 256, 32, 128]
    assert values("grid", ft.Float(0, 8), 9) == [0, 4, 8, 2, 6, 1, 3, 5, 7]


def test_a_coarse_grid_leaves_no_branch_out(bench):
    space = {"layers": ft.Int(1, 9), "top": ft.Choice(["a", "b"], when={"layers": 2})}
    assert {"layers": 2, "top": "b"} in bench(Grid(points=2), space).run(lambda config: 0, 9).configs


def test_sobol_is_scipys_sequence_whatever_is_imported(bench):
    search = bench("sobol", cube(3), seed=5)
    search.finish(search.start({"x0": 0.1, "x1": 0.2, "x2": 0.3}, "imported"), 1.0)
    points = list(map(vector, search.run(lambda config: 0, 512).configs[1:]))
    np.testing.assert_allclose(points, stats.qmc.Sobol(3, rng=np.random.default_rng(5)).random(512))


@pytest.mark.parametrize("columns", [2, 5])
def test_a_descent_visits_the_points_of_scipys_nelder_mead(columns):
    def loss(point):
        return optimize.rosen(4 * point - 2) + 30 * np.abs(np.sin(25 * point)).sum()

    simplex = 0.3 + 0.3 * np.random.default_rng(columns).random((columns + 1, columns))
    theirs, options = (
        [],
        {"initial_simplex": simplex, "adaptive": True, "maxfev": 100, "xatol": 0, "fatol": 0},
    )
    optimize.minimize(
        lambda point: theirs.append(point.copy()) or loss(point),
        simplex[0],
        method="Nelder-Mead",
        bounds=[(0, 1)] * columns,
        options=options,
    )
    descent = descend(simplex, 0)
    ours = [next(descent)]
    while len(ours) < len(theirs):
        ours.append(descent.send(loss(ours[-1])))
    np.testing.assert_allclose(ours, theirs, atol=1e-9)


@pytest.mark.parametrize(("sampler", "trials"), [("nelder-mead", 3000), (CMAES(population=6), 3000)])
def test_restarts_leave_a_local_minimum(bench, sampler, trials):
    def two_wells(config):
        return min(
            math.dist(vector(config), (0.45, 0.45)), 1.5 * math.dist(vector(config), (0.93, 0.93)) - 0.1
        )

    assert bench(sampler, cube(2)).run(two_wells, trials).best < -0.099


def test_cma_es_learns_a_rotated_valley_and_a_choice(bench):
    rotation = stats.ortho_group.rvs(4, random_state=0) * np.array([1, 5, 25, 100])

    def loss(config):
        *numbers, count, kind = config.values()
        return (((np.array(numbers) - 0.7) @ rotation) ** 2).sum() + abs(count - 3) + (kind != "c")

    space = cube(4) | {"count": ft.Int(0, 20), "kind": ft.Choice(list("abcd"))}
    assert bench("cmaes", space).run(loss, 2000).best < 1e-5


def test_parzen_densities_match_a_plain_sum_of_kernels(bench):
    space = {"x": ft.Float(0, 1), "kind": ft.Choice(list("abc")), "y": ft.Float(0, 1, when={"kind": "a"})}
    search = bench("tpe", space).run(lambda config: config["x"] + config.get("y", 0.5), 40)
    history = History(search.search)
    history.update(search.search)
    table = Table(history)
    table.update(history)
    kernels = Kernels(history, table, [3, 20, 31, 39], 0)

    def density(point, rows, weights):
        total = 1.0
        for centre, weight in zip(history.points[rows], weights, strict=True):
            numbers = stats.norm.pdf(point, centre, kernels.widths + 1e-30)[[0, 2]]
            total += (
                weight
                * np.nanprod(numbers)
                * (kernels.switch + 3 * (1 - kernels.switch) * (point[1] == centre[1]))
            )
        return total

    points, rest = history.space.snap(np.random.default_rng(0).random((12, 3))), np.ones(40, np.float32)
    expected = [density(p, kernels.good, kernels.weights) / density(p, np.arange(40), rest) for p in points]
    np.testing.assert_allclose(kernels.log_ratio(points, table.rows[:40], rest), np.log(expected), atol=2e-3)


def test_tpe_does_as_well_as_optunas(bench):
    optuna.logging.set_verbosity(optuna.logging.ERROR)
    ours, theirs = [], []
    for seed in range(6):
        target = np.random.default_rng(seed).random(5)
        ours.append(bench("tpe", cube(5), seed).run(lambda c, at=target: math.dist(vector(c), at), 80).best)
        study = optuna.create_study(sampler=optuna.samplers.TPESampler(seed=seed))
        study.optimize(
            lambda t, at=target: math.dist([t.suggest_float(name, 0, 1) for name in cube(5)], at), 80
        )
        theirs.append(study.best_value)
    assert np.mean(ours) <= np.mean(theirs)


def test_times_sway_the_gp_only_on_request(bench):
    def proposals(sampler, cheap_end):
        def outcome(config):
            return {"values": (math.cos(9 * config["x0"]),), "seconds": 1e4 ** abs(config["x1"] - cheap_end)}

        return [config["x1"] for config in bench(sampler, cube(2)).run(outcome, 14).configs[4:]]

    assert proposals("gp", 0) == proposals("gp", 1)
    assert np.median(proposals(GP(per_second=True), 0)) < 0.25
    assert np.median(proposals(GP(per_second=True, samples=1), 1)) > 0.75


def test_fantasies_keep_parallel_trials_apart(bench):
    def spacing(state):
        search = bench("gp", cube(2)).run(lambda config: np.sin(6 * vector(config)).sum(), 8)
        for _ in range(6):
            search.finish(search.start(), {"state": state})
        return np.median(
            list(itertools.starmap(math.dist, itertools.combinations(map(vector, search.configs[8:]), 2)))
        )

    assert spacing(ft.State.RUNNING) > 3 * spacing(ft.State.INTERRUPTED)


def test_the_gp_finds_an_optimum_on_a_parameter_constraint(bench):
    space = ft.Space(cube(3), lambda config: sum(config.values()) <= 0.9)
    assert bench("gp", space).run(lambda config: ((vector(config) - 0.6) ** 2).sum(), 25).best < 0.27 * 1.05


def test_the_gp_sees_through_noise(bench):
    rng = np.random.default_rng(0)
    search = bench("gp", cube(2)).run(lambda c: ((vector(c) - 0.8) ** 2).sum() + 0.03 * rng.normal(), 40)
    assert np.median([math.dist(vector(config), (0.8, 0.8)) for config in search.configs[25:]]) < 0.15


@pytest.mark.parametrize("objectives", [("a",), ("a", "b")])
def test_a_long_history_is_thinned_the_same_way_after_a_restart(bench, objectives):
    def outcome(config):
        return (math.dist(vector(config), (0.2, 0.2)), math.dist(vector(config), (0.3, 0.2)))[
            : len(objectives)
        ]

    search = bench("random", cube(2), objectives=objectives).run(outcome, 600).reopened("gp").run(outcome, 2)
    assert search.reopened("gp").start().config == search.start().config
    assert min(outcome(config)[0] for config in search.configs[600:]) < 0.12


def test_auto_leaves_a_very_wide_space_to_tpe(bench):
    wide = cube(bayesian.WIDEST_BY_DEFAULT + 1)
    assert (
        bench("auto", wide).run(lambda c: c["x0"], 15).configs
        == bench("tpe", wide).run(lambda c: c["x0"], 15).configs
    )


def test_auto_leaves_a_basin_that_it_has_worked_out(bench):
    def two_wells(config):
        near, far = (math.dist(vector(config), centre) ** 2 for centre in [(0.45, 0.45), (0.85, 0.15)])
        return -math.exp(-near / 0.05) - 1.5 * math.exp(-far / 0.01)

    assert all(bench("auto", cube(2), seed).run(two_wells, 95).best < -1.4 for seed in range(2))


@pytest.mark.parametrize(
    ("space", "count"),
    [
        ({"x": ft.Float(1, 1 + 2**-50)}, 5),
        ({"x": ft.Normal(1, 1e-30)}, 1),
        (
            {
                "a": ft.Choice([0, 1]),
                "b": ft.Choice([0, 1], when={"a": 1}),
                "never": ft.Float(0, 1, when={"a": 0, "b": 1}),
            },
            3,
        ),
    ],
)
def test_a_grid_ends_when_refining_it_adds_no_cell(bench, space, count):
    assert len(bench("grid", space).run(lambda config: 0.0, 20).trials) == count


def test_a_tight_constraint_does_not_push_random_search_into_a_corner(bench):
    space = ft.Space({name: ft.Int(0, 20) for name in "abcdef"}, lambda config: sum(config.values()) == 24)
    search = bench("random", space).run(lambda config: 0.0, 16)
    means = np.mean([list(config.values()) for config in search.configs], axis=0)
    assert means.min() > 1  # each is 4 by symmetry


def test_a_noisy_training_study_does_not_settle_around_a_lucky_run():
    def regret(seed):
        noise = np.random.default_rng(seed)

        def loss(config):
            rate, *dropouts = config.values()
            return 30 * (rate - 0.6) ** 2 + sum(dropouts)

        study = ft.Study(cube(11), steps=1, stopper="none", store=":memory:", seed=seed)
        for _ in range(48):
            run = study.ask()
            study.tell(run, loss(run.config) + noise.normal())
        return loss(study.best.config)

    assert np.mean([regret(seed) for seed in range(4)]) < 3.7  # 5.3 at the centre, where a search starts
