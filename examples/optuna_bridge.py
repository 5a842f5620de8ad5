"""An Optuna study under foretune's sampler and pruner, which is then imported and goes on in foretune."""

import optuna
from sklearn.datasets import load_digits
from sklearn.metrics import log_loss
from sklearn.neural_network import MLPClassifier

from foretune.integrations.optuna import ForecastPruner, ForetuneSampler, import_study

EPOCHS = 15

images, labels = load_digits(return_X_y=True)
images = images / 16


def losses(lr, width):
    model = MLPClassifier([width], learning_rate_init=lr, random_state=0)
    for _ in range(EPOCHS):
        model.partial_fit(images[:1200], labels[:1200], classes=range(10))
        yield log_loss(labels[1200:], model.predict_proba(images[1200:]))


def objective(trial):
    lr, width = trial.suggest_float("lr", 1e-4, 1, log=True), trial.suggest_int("width", 8, 64, log=True)
    for epoch, loss in enumerate(losses(lr, width)):
        trial.report(loss, epoch)
        if trial.should_prune():
            raise optuna.TrialPruned
    return loss


def train(run):
    for epoch, loss in enumerate(losses(**run.config)):
        run.report(value=loss, step=epoch)
        if run.should_stop:
            break


optuna.logging.set_verbosity(optuna.logging.WARNING)
theirs = optuna.create_study(sampler=ForetuneSampler(seed=0), pruner=ForecastPruner())
theirs.optimize(objective, n_trials=12)
epochs = sum(len(trial.intermediate_values) for trial in theirs.trials)
print(f"Optuna: {theirs.best_value:.3f} with {theirs.best_params}, in {epochs} of {12 * EPOCHS} epochs")

ours = import_study(theirs, seed=0).optimize(train, trials=3)
print(f"foretune: {ours.best.value:.3f} with {ours.best.config}, after {len(ours.trials)} trials")
