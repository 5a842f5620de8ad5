import warnings

import numpy as np
import pytest
from scipy import stats
from sklearn.base import clone
from sklearn.datasets import make_classification
from sklearn.dummy import DummyClassifier
from sklearn.exceptions import FitFailedWarning
from sklearn.linear_model import Ridge, RidgeClassifier
from sklearn.model_selection import GridSearchCV, GroupKFold, KFold, RandomizedSearchCV
from sklearn.pipeline import Pipeline
from sklearn.svm import SVC
from sklearn.tree import DecisionTreeClassifier
from sklearn.utils.estimator_checks import check_estimator

import foretune as ft
from foretune.integrations.sklearn import ForetuneSearchCV

X, Y = make_classification(90, 6, random_state=0)
TREE = DecisionTreeClassifier(random_state=0)


@pytest.mark.parametrize("estimator", [Ridge(), RidgeClassifier()])
def test_scikit_learns_own_checks(estimator):
    search = ForetuneSearchCV(estimator, {"alpha": ft.Float(0.1, 1)}, n_iter=2, cv=2, error_score="raise")
    with warnings.catch_warnings(action="ignore"):
        results = check_estimator(search, on_fail=None)
    assert [(one["check_name"], one["exception"]) for one in results if one["status"] == "failed"] == []
    assert len(results) > 40


def by_params(search):
    results = search.cv_results_ | {
        "params": [repr(sorted(one.items())) for one in search.cv_results_["params"]]
    }
    order = np.argsort(results["params"])
    return {key: [column[row] for row in order] for key, column in results.items() if "time" not in key}


@pytest.mark.filterwarnings("ignore:One or more of the")
@pytest.mark.parametrize(
    "options",
    [
        {},
        {"scoring": ["accuracy", "roc_auc"], "refit": "roc_auc", "return_train_score": True},
        {
            "scoring": lambda model, x, y: {"a": model.score(x, y), "b": 1.0},
            "refit": False,
            "error_score": -1,
        },
    ],
)
@pytest.mark.parametrize("batch_size", [1, 3])
def test_a_small_space_gives_the_table_of_a_grid_search_failures_included(options, batch_size):
    grid = [{"max_depth": [1, -1, 3], "criterion": ["gini", "entropy"]}, {"min_samples_leaf": [5, 20]}]
    ours = ForetuneSearchCV(TREE, grid, n_iter=50, batch_size=batch_size, cv=3, random_state=0, **options)
    theirs = GridSearchCV(TREE, grid, cv=3, **options)
    for search in (ours, theirs):
        with pytest.warns(FitFailedWarning):
            search.fit(X, Y)
    assert ours.cv_results_.keys() == theirs.cv_results_.keys()
    for key, column in by_params(theirs).items():
        assert list(map(str, by_params(ours)[key])) == list(map(str, column)), key
    if ours.refit:
        assert ours.best_score_ == theirs.best_score_
        assert ours.best_estimator_.get_params() == clone(TREE).set_params(**ours.best_params_).get_params()


def test_it_raises_when_every_fit_fails_or_when_asked_to():
    with pytest.raises(ValueError, match=r"(?s)All the 6 fits failed.*max_depth"):
        ForetuneSearchCV(TREE, {"max_depth": [-1, -2]}, cv=3).fit(X, Y)
    with pytest.raises(ValueError, match="max_depth"):
        ForetuneSearchCV(TREE, {"max_depth": [-1, 2]}, error_score="raise").fit(X, Y)


def test_it_learns_from_scores_and_repeats_under_a_seed():
    def closeness(model, x, y):
        return -abs(np.log10(model.alpha) - 1.3)

    arguments = Ridge(), {"alpha": stats.loguniform(1e-6, 1e6)}
    options = {"n_iter": 15, "cv": 2, "scoring": closeness, "random_state": 0}
    ours = ForetuneSearchCV(*arguments, **options).fit(X, Y)
    assert ours.best_score_ > RandomizedSearchCV(*arguments, **options).fit(X, Y).best_score_ / 2
    assert clone(ours).fit(X, Y).cv_results_["params"] == ours.cv_results_["params"]


def test_every_candidate_meets_the_same_shuffled_folds():
    search = ForetuneSearchCV(TREE, {"max_depth": [50, 60, 70]}, cv=KFold(3, shuffle=True)).fit(X, Y)
    assert (
        len({tuple(search.cv_results_[f"split{k}_test_score"][row] for k in range(3)) for row in range(3)})
        == 1
    )


def test_groups_and_weights_reach_the_folds_and_the_fits():
    data = {"groups": np.arange(90) % 3, "sample_weight": np.linspace(0.1, 2, 90)}
    ours, theirs = (
        kind(TREE, {"max_depth": [1, 2]}, cv=GroupKFold(3)).fit(X, Y, **data)
        for kind in (ForetuneSearchCV, GridSearchCV)
    )
    assert by_params(ours)["mean_test_score"] == by_params(theirs)["mean_test_score"]


def test_estimators_as_options_with_conditions_and_distributions():
    space = {
        "model": ft.Choice([SVC(), TREE, DummyClassifier()]),
        "model__C": ft.Float(0.1, 10, log=True, when={"model": SVC()}),
        "model__max_depth": ft.Int(1, 4, when={"model": [TREE]}),
        "model__random_state": stats.randint(3, 9),
    }
    search = ForetuneSearchCV(Pipeline([("model", SVC())]), space, n_iter=9, cv=2, random_state=0)
    tried = clone(search).set_params(error_score="raise").fit(X, Y).cv_results_["params"]
    assert {type(params["model"]) for params in tried} == {SVC, DecisionTreeClassifier, DummyClassifier}
    for params in tried:
        assert ("model__C" in params) == isinstance(params["model"], SVC)
        assert ("model__max_depth" in params) == isinstance(params["model"], DecisionTreeClassifier)
        assert params["model__random_state"] in range(3, 9)


@pytest.mark.parametrize(
    ("space", "complaint"),
    [
        ({"max_depth": 3}, "'max_depth' takes a list"),
        ({"max_depth": []}, "no values"),
        ([3], "dict of ranges"),
    ],
)
def test_a_space_that_cannot_work_is_refused(space, complaint):
    with pytest.raises(ft.UsageError, match=complaint):
        ForetuneSearchCV(TREE, space).fit(X, Y)
