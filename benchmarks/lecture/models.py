"""The models that are trained afresh for every trial. A seed splits the rows."""

import time
import warnings
from collections.abc import Callable
from functools import cache

import numpy as np
from scipy.linalg import cho_factor, cho_solve
from scipy.spatial.distance import cdist

import foretune as ft
from benchmarks.lecture.problem import Outcome, Problem
from benchmarks.lecture.shapes import convex_shapes

_shapes = cache(convex_shapes)


def _timed(space: dict, losses: Callable[..., tuple[float, float]]) -> Problem:
    def evaluate(config: dict) -> Outcome:
        began = time.process_time()
        return Outcome(*map(float, losses(**config)), time.process_time() - began)

    return Problem(space, evaluate)


def boston(seed: int) -> Problem:
    """Kernel ridge regression with a scale for each feature. The loss is 1 - R², in 5 folds of 380 rows."""
    from mlxtend.data import boston_housing_data

    features, prices = boston_housing_data()
    train, test = np.split(np.random.default_rng(seed).permutation(len(prices)), [380])
    features = (features - features[train].mean(axis=0)) / features[train].std(axis=0)
    names = [f"scale{index}" for index in range(features.shape[1])]
    space = {"kernel": ft.Choice(["gaussian", "exponential"]), "ridge": ft.Float(1e-5, 10, log=True)}
    space |= {name: ft.Float(1e-3, 3, log=True) for name in names}

    def losses(kernel: str, ridge: float, **scales: float) -> tuple[float, float]:
        points = features * [scales[name] for name in names]
        similarity = np.exp(-cdist(points, points, "sqeuclidean" if kernel == "gaussian" else "euclidean"))

        def unexplained(known: np.ndarray, asked: np.ndarray) -> float:
            level = prices[known].mean()
            factor = cho_factor(similarity[known][:, known] + ridge * np.eye(len(known)))
            predicted = level + similarity[asked][:, known] @ cho_solve(factor, prices[known] - level)
            return np.mean((predicted - prices[asked]) ** 2) / prices[asked].var()

        folds = [unexplained(np.setdiff1d(train, fold), fold) for fold in np.split(train, 5)]
        return np.mean(folds), unexplained(train, test)

    return _timed(space, losses)


def convex(seed: int) -> Problem:
    """A network that tells convex shapes from others, in 5 epochs of 5,000 images. The loss is its error."""
    from sklearn.neural_network import MLPClassifier

    images, labels = _shapes(12_000)
    train, *held = np.split(np.random.default_rng(seed).permutation(len(labels)), [5000, 7000])
    centred = images - images[train].mean(axis=0)
    _, spreads, axes = np.linalg.svd(centred[train] / len(train) ** 0.5, full_matrices=False)
    space = {
        "preprocessing": ft.Choice(["none", "standard", "pca"]),
        "components": ft.Int(8, images.shape[1], log=True, when={"preprocessing": "pca"}),
        "whiten": ft.Choice([False, True], when={"preprocessing": "pca"}),
        "layers": ft.Int(1, 3),
        "units1": ft.Int(8, 128, log=True),
        "units2": ft.Int(8, 128, log=True, when={"layers": [2, 3]}),
        "units3": ft.Int(8, 128, log=True, when={"layers": 3}),
        "activation": ft.Choice(["relu", "tanh", "logistic"]),
        "alpha": ft.Float(1e-6, 1, log=True),
        "batch_size": ft.Int(48, 512, log=True),
        "solver": ft.Choice(["sgd", "adam"]),
        "sgd_rate": ft.Float(1e-3, 3, log=True, when={"solver": "sgd"}),
        "momentum": ft.Float(0, 0.99, when={"solver": "sgd"}),
        "adam_rate": ft.Float(1e-4, 0.3, log=True, when={"solver": "adam"}),
        "beta_1": ft.Float(0, 0.99, when={"solver": "adam"}),
    }

    def prepared(preprocessing: str, components: int | None, whiten: bool | None) -> np.ndarray:
        if preprocessing == "pca":
            return centred @ axes[:components].T / (spreads[:components] if whiten else 1)
        return centred / images[train].std(axis=0) if preprocessing == "standard" else images

    def losses(preprocessing: str, layers: int, components=None, whiten=None, **rest) -> tuple[float, ...]:
        inputs = prepared(preprocessing, components, whiten)
        sizes = [rest.pop(f"units{layer + 1}") for layer in range(layers)]
        rate = rest.pop(f"{rest['solver']}_rate")
        model = MLPClassifier(sizes, learning_rate_init=rate, max_iter=5, random_state=seed, **rest)
        with warnings.catch_warnings(action="ignore"):
            try:
                model.fit(inputs[train], labels[train])
            except ValueError as error:
                if "non-finite" not in str(error):
                    raise
                return 0.5, 0.5  # it diverged, and can only guess
            return tuple(np.mean(model.predict(inputs[rows]) != labels[rows]) for rows in held)

    return _timed(space, losses)
