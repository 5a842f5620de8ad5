"""Real scikit-learn models to tune. Each function gives a space and the validation loss on a seeded split."""

import warnings

import numpy as np

import foretune as ft


def _scorer(data: tuple, build, seed: int, train: int, metric: str):
    from sklearn import metrics, model_selection, preprocessing

    inputs, targets = data
    labels = None if metric == "squared" else targets
    fit_x, held_x, fit_y, held_y = model_selection.train_test_split(
        preprocessing.scale(inputs), targets, train_size=train, random_state=seed, stratify=labels
    )

    def loss(config: dict) -> float:
        with warnings.catch_warnings(action="ignore"):
            model = build(**config).fit(fit_x, fit_y)
            if metric == "log":
                return float(metrics.log_loss(held_y, model.predict_proba(held_x)))
            if metric == "error":
                return float(np.mean(model.predict(held_x) != held_y))
            return float(np.mean((model.predict(held_x) - held_y) ** 2) / held_y.var())

    return loss


def _load(name: str) -> tuple:
    from sklearn import datasets

    if name == "friedman":
        return datasets.make_friedman1(800, 7, noise=0.5, random_state=0)
    return getattr(datasets, f"load_{name}")(return_X_y=True)


def svr_diabetes(seed: int) -> tuple:
    from sklearn.svm import SVR

    space = {
        "C": ft.Float(1e-2, 1e4, log=True),
        "gamma": ft.Float(1e-4, 1e2, log=True),
        "epsilon": ft.Float(1e-2, 1e2, log=True),
    }
    return space, _scorer(_load("diabetes"), SVR, seed, 200, "squared")


def kernel_ridge_friedman(seed: int) -> tuple:
    from sklearn.kernel_ridge import KernelRidge
    from sklearn.pipeline import make_pipeline
    from sklearn.preprocessing import FunctionTransformer

    def build(alpha, **scales):
        stretch = np.array([scales[f"scale{index}"] for index in range(7)])
        return make_pipeline(FunctionTransformer(stretch.__mul__), KernelRidge(alpha, kernel="rbf"))

    space = {"alpha": ft.Float(1e-7, 10, log=True)}
    space |= {f"scale{index}": ft.Float(1e-2, 10, log=True) for index in range(7)}
    return space, _scorer(_load("friedman"), build, seed, 150, "squared")


def boosting_friedman(seed: int) -> tuple:
    from sklearn.ensemble import GradientBoostingRegressor

    space = {
        "learning_rate": ft.Float(1e-3, 1, log=True),
        "max_depth": ft.Int(1, 8),
        "min_samples_leaf": ft.Int(1, 64, log=True),
        "subsample": ft.Float(0.1, 1),
        "max_features": ft.Int(1, 7),
    }

    def build(**config):
        return GradientBoostingRegressor(n_estimators=25, random_state=0, **config)

    return space, _scorer(_load("friedman"), build, seed, 200, "squared")


def sgd_digits(seed: int) -> tuple:
    from sklearn.linear_model import SGDClassifier

    space = {
        "loss": ft.Choice(["hinge", "log_loss", "modified_huber", "perceptron"]),
        "penalty": ft.Choice(["l2", "l1", "elasticnet"]),
        "l1_ratio": ft.Float(0, 1, when={"penalty": "elasticnet"}),
        "alpha": ft.Float(1e-7, 1, log=True),
        "learning_rate": ft.Choice(["constant", "invscaling"]),
        "power_t": ft.Float(0.05, 1, when={"learning_rate": "invscaling"}),
        "eta0": ft.Float(1e-5, 10, log=True),
    }

    def build(**config):
        return SGDClassifier(max_iter=4, tol=None, random_state=0, **config)

    return space, _scorer(_load("digits"), build, seed, 300, "error")


def svc_digits(seed: int) -> tuple:
    from sklearn.svm import SVC

    space = {
        "kernel": ft.Choice(["rbf", "poly", "sigmoid"]),
        "C": ft.Float(1e-3, 1e3, log=True),
        "gamma": ft.Float(1e-5, 10, log=True),
        "degree": ft.Int(2, 5, when={"kernel": "poly"}),
        "coef0": ft.Float(-1, 3, when={"kernel": ["poly", "sigmoid"]}),
    }
    return space, _scorer(_load("digits"), SVC, seed, 150, "error")


def boosting_diabetes(seed: int) -> tuple:
    from sklearn.ensemble import HistGradientBoostingRegressor

    space = {
        "learning_rate": ft.Float(1e-3, 1, log=True),
        "max_leaf_nodes": ft.Int(2, 32, log=True),
        "min_samples_leaf": ft.Int(2, 100, log=True),
        "l2_regularization": ft.Float(1e-4, 1e3, log=True),
        "max_features": ft.Float(0.1, 1),
        "max_bins": ft.Int(4, 255, log=True),
    }

    def build(**config):
        return HistGradientBoostingRegressor(max_iter=25, random_state=0, **config)

    return space, _scorer(_load("diabetes"), build, seed, 250, "squared")


def boosting_cancer(seed: int) -> tuple:
    from sklearn.ensemble import GradientBoostingClassifier

    space = {
        "loss": ft.Choice(["log_loss", "exponential"]),
        "n_estimators": ft.Int(5, 40, log=True),
        "learning_rate": ft.Float(1e-3, 2, log=True),
        "max_depth": ft.Int(1, 6),
        "min_samples_leaf": ft.Int(1, 50, log=True),
        "subsample": ft.Float(0.2, 1),
        "max_features": ft.Float(0.03, 1, log=True),
    }

    def build(**config):
        return GradientBoostingClassifier(random_state=0, **config)

    return space, _scorer(_load("breast_cancer"), build, seed, 200, "log")


def mlp_digits(seed: int) -> tuple:
    from sklearn.neural_network import MLPClassifier

    space = {
        "solver": ft.Choice(["adam", "sgd"]),
        "activation": ft.Choice(["relu", "tanh", "logistic"]),
        "learning_rate_init": ft.Float(1e-5, 1, log=True),
        "alpha": ft.Float(1e-6, 10, log=True),
        "hidden_layer_sizes": ft.Int(4, 96, log=True),
        "batch_size": ft.Int(24, 300, log=True),
        "momentum": ft.Float(0, 0.99, when={"solver": "sgd"}),
        "beta_1": ft.Float(0, 0.99, when={"solver": "adam"}),
    }

    def build(**config):
        return MLPClassifier(max_iter=8, random_state=0, **config)

    return space, _scorer(_load("digits"), build, seed, 300, "log")


def pipeline_wine(seed: int) -> tuple:
    from sklearn import decomposition, discriminant_analysis, linear_model, neighbors, pipeline

    space = {
        "components": ft.Int(1, 13),
        "whiten": ft.Choice([False, True]),
        "model": ft.Choice(["logistic", "neighbors", "quadratic"]),
        "C": ft.Float(1e-4, 1e4, log=True, when={"model": "logistic"}),
        "n_neighbors": ft.Int(1, 40, log=True, when={"model": "neighbors"}),
        "weights": ft.Choice(["uniform", "distance"], when={"model": "neighbors"}),
        "reg_param": ft.Float(1e-3, 1, log=True, when={"model": "quadratic"}),
    }
    kinds = {
        "logistic": linear_model.LogisticRegression,
        "neighbors": neighbors.KNeighborsClassifier,
        "quadratic": discriminant_analysis.QuadraticDiscriminantAnalysis,
    }

    def build(components, whiten, model, **config):
        return pipeline.make_pipeline(decomposition.PCA(components, whiten=whiten), kinds[model](**config))

    return space, _scorer(_load("wine"), build, seed, 70, "log")
