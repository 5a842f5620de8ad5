"""A scikit-learn search estimator whose candidates come from foretune's samplers."""

import warnings
from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import replace
from numbers import Integral, Real
from typing import Any

import numpy as np

from foretune.errors import UsageError, import_extra
from foretune.integrations.guests import black_box_sampler, label
from foretune.records.trial import Config
from foretune.run import Run
from foretune.space import Choice, Float, Int, Parameter, Space
from foretune.study import Study
from foretune.study.dispatch import SpaceUsedUpError

import_extra("sklearn", "sklearn", "the search estimator")

from sklearn.exceptions import FitFailedWarning  # noqa: E402
from sklearn.model_selection._search import BaseSearchCV  # noqa: E402
from sklearn.utils import check_random_state, get_tags  # noqa: E402
from sklearn.utils._param_validation import HasMethods, Interval  # noqa: E402

_BRANCH = "branch"
_TAIL = 1e-9  # where an unbounded distribution is cut off
_MOST_LISTED = 10_000  # values of a discrete distribution


class ForetuneSearchCV(BaseSearchCV):
    """`RandomizedSearchCV`, except that each candidate is chosen in the light of the scores so far.

    `param_distributions` also takes foretune's parameters. `sampler` is as for a `Study`. `batch_size`
    candidates are chosen together, so that `n_jobs` can be more than the number of folds.
    """

    _parameter_constraints = BaseSearchCV._parameter_constraints | {
        "param_distributions": [dict, list, Space],
        "n_iter": [Interval(Integral, 1, None, closed="left")],
        "batch_size": [Interval(Integral, 1, None, closed="left")],
        "sampler": [str, HasMethods(["propose"])],
        "random_state": ["random_state"],
    }

    def __init__(
        self,
        estimator: Any,
        param_distributions: Any,
        *,
        n_iter: int = 10,
        sampler: Any = "auto",
        batch_size: int = 1,
        scoring: Any = None,
        n_jobs: int | None = None,
        refit: Any = True,
        cv: Any = None,
        verbose: int = 0,
        pre_dispatch: int | str = "2*n_jobs",
        random_state: Any = None,
        error_score: float | str = np.nan,
        return_train_score: bool = False,
    ) -> None:
        self.param_distributions, self.n_iter, self.random_state = param_distributions, n_iter, random_state
        self.sampler, self.batch_size = sampler, batch_size
        super().__init__(
            estimator=estimator,
            scoring=scoring,
            n_jobs=n_jobs,
            refit=refit,
            cv=cv,
            verbose=verbose,
            pre_dispatch=pre_dispatch,
            error_score=error_score,
            return_train_score=return_train_score,
        )

    def __sklearn_tags__(self) -> Any:
        tags = super().__sklearn_tags__()
        tags.target_tags.multi_output = get_tags(self.estimator).target_tags.multi_output
        return tags

    def _run_search(self, evaluate_candidates: Callable[..., dict[str, Any]], *, callback_ctx: Any) -> None:
        space, params_of = _read_space(self.param_distributions)
        seed = int(check_random_state(self.random_state).randint(2**31 - 1))
        study = Study(
            space, maximize=True, seed=seed, sampler=black_box_sampler(self.sampler), stopper="none"
        )
        folds, results, failure = _SameFolds(self._checked_cv_orig), None, None
        candidates: list[dict[str, Any]] = []
        fits: list[dict[str, Any] | None] = []  # for each candidate and fold
        context = callback_ctx.subcontext(task_name="search", max_subtasks=-(-self.n_iter // self.batch_size))
        context.call_on_fit_task_begin(estimator=self)
        while runs := list(_asked(study, min(self.batch_size, self.n_iter - len(candidates)))):
            batch, count = [params_of(run.config) for run in runs], len(runs) * self.n_splits_
            inner = context.subcontext(task_name="candidates", max_subtasks=count, sequential_subtasks=False)
            inner.call_on_fit_task_begin(estimator=self)
            try:
                results = evaluate_candidates(batch, cv=folds, callback_ctx=inner)
                fits += results["fits"][-count:]
            except ValueError as error:
                # The base class takes a batch in which every fit fails for a search in which every fit does.
                if self.error_score == "raise" or f"All the {count} fits failed" not in str(error):
                    raise
                fits += [None] * count
                failure = str(error).partition("about the failures:")[2]
            inner.call_on_fit_task_end(estimator=self)
            candidates += batch
            scores = np.reshape([self._score_of(fit) for fit in fits[-count:]], (len(runs), -1))
            for run, score in zip(runs, scores.mean(1), strict=True):
                study.tell(run, float(score))
        context.call_on_fit_task_end(estimator=self)
        if results is None:
            raise ValueError(f"All the {len(fits)} fits failed; error_score='raise' shows where:{failure}")
        if failure is not None:
            warnings.warn(
                f"{fits.count(None)} fits failed out of a total of {len(fits)}, and their scores are set to "
                f"{self.error_score}. The last candidate to fail:{failure}",
                FitFailedWarning,
                stacklevel=2,
            )
        failed = self._failed_like(results.pop("fits")[0])
        # `fit` reads the dict that the last evaluation returned.
        results |= super()._format_results(candidates, self.n_splits_, [fit or failed for fit in fits])

    def _format_results(self, candidates: Any, n_splits: int, out: Any, more_results: Any = None) -> Any:
        """The table is made once, at the end, and not again after each candidate."""
        return {"fits": out}

    def _score_of(self, fit: Mapping[str, Any] | None) -> float:
        """With several metrics, the one named by `refit`, or else the first. A failure is no score."""
        if fit is None or fit["fit_error"] is not None:
            return np.nan
        scores = fit["test_scores"]
        if not isinstance(scores, dict):
            return scores
        return scores[
            self.refit if isinstance(self.refit, str) and self.refit in scores else next(iter(scores))
        ]

    def _failed_like(self, fit: Mapping[str, Any]) -> dict[str, Any]:
        scores = fit["test_scores"]
        scores = dict.fromkeys(scores, self.error_score) if isinstance(scores, dict) else self.error_score
        return {**fit, "test_scores": scores, "train_scores": scores, "fit_time": 0.0, "score_time": 0.0}


class _SameFolds:
    """A shuffling splitter with no seed would give each candidate other folds."""

    def __init__(self, splitter: Any) -> None:
        self._splitter = splitter
        self._folds: list[Any] = []

    def split(self, *data: Any, **options: Any) -> list[Any]:
        self._folds = self._folds or list(self._splitter.split(*data, **options))
        return self._folds


def _asked(study: Study, count: int) -> Iterator[Run]:
    try:
        for _ in range(count):
            yield study.ask()
    except SpaceUsedUpError:
        return


def _read_space(given: Any) -> tuple[Space, Callable[[Config], dict[str, Any]]]:
    """The space to search, and the function from its configs to the estimator's parameters."""
    if isinstance(given, Space):
        return given, dict
    branches = [given] if isinstance(given, dict) else given
    if not branches or not all(isinstance(branch, dict) for branch in branches):
        raise UsageError(f"param_distributions is a dict of ranges by name, or a list of them, not {given!r}")
    parameters: dict[str, Parameter] = {_BRANCH: Choice(range(len(branches)))} if len(branches) > 1 else {}
    readers: dict[str, tuple[str, Callable[[Any], Any]]] = {}
    for number, branch in enumerate(branches):
        prefix = f"{number}/" if len(branches) > 1 else ""
        for name, values in branch.items():
            parameter, read = _read_parameter(name, values)
            when = {
                prefix + parent: _codes(branch.get(parent), one)
                for parent, one in (parameter.when or {}).items()
            }
            parameters[prefix + name] = replace(parameter, when=when | ({_BRANCH: number} if prefix else {}))
            readers[prefix + name] = name, read
    return Space(parameters), lambda config: {
        name: read(config[key]) for key, (name, read) in readers.items() if key in config
    }


def _read_parameter(name: str, values: Any) -> tuple[Parameter, Callable[[Any], Any]]:
    """Options are searched by their positions, since they may be any objects, such as estimators."""
    if (options := _options(values)) is not None:
        if not options:
            raise UsageError(f"parameter {name!r} has no values; give at least one")
        when = getattr(values, "when", None)
        if _in_order(values):
            return Int(0, len(options) - 1), options.__getitem__
        return Choice(range(len(options)), when=when), options.__getitem__
    if isinstance(values, Parameter):
        return values, lambda value: value
    if hasattr(values, "ppf"):  # a quantile keeps a SciPy distribution's own weighting
        kind = int if hasattr(values, "pmf") else float
        return Float(_TAIL, 1 - _TAIL), lambda share: kind(values.ppf(share))
    if hasattr(values, "rvs"):  # it can only be drawn from
        return Int(0, 2**31 - 1), lambda seed: values.rvs(random_state=np.random.RandomState(seed))
    raise UsageError(f"parameter {name!r} takes a list, a SciPy distribution or an ft.Float, not {values!r}")


def _options(values: Any) -> list[Any] | None:
    if isinstance(values, Choice):
        return list(values.options)
    if getattr(getattr(values, "dist", None), "name", None) == "randint":
        low, high = map(int, values.support())
        return list(range(low, high + 1)) if high - low < _MOST_LISTED else None
    if isinstance(values, Sequence | np.ndarray) and not isinstance(values, str):
        return sorted(values) if _in_order(values) else list(values)
    return None


def _in_order(values: Any) -> bool:
    """Whether neighbouring options are alike, as plain numbers are."""
    if not isinstance(values, Sequence | np.ndarray):
        return not isinstance(values, Choice)
    return all(isinstance(value, Real) and not isinstance(value, bool) for value in values)


def _codes(parent: Any, wanted: Any) -> Any:
    """A condition on the values of `parent`, as one on their positions."""
    if (options := _options(parent)) is None:
        return wanted
    labels = [label(option) for option in options]
    several = isinstance(wanted, list | tuple | set | range) and label(wanted) not in labels
    if unknown := [one for one in (wanted if several else [wanted]) if label(one) not in labels]:
        raise UsageError(f"when= names {unknown[0]!r}, which is not one of {options!r}")
    return [labels.index(label(one)) for one in (wanted if several else [wanted])]
