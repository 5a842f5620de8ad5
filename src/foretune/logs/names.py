"""What a column's name says about it: the kind of metric, the split, the control, the counter, the run."""

import re
from collections.abc import Iterable, Iterator, Mapping
from functools import lru_cache
from typing import Any, Literal

Kind = Literal["loss", "accuracy", "error", "perplexity"]

CONTROLS = ("lr", "weight_decay", "momentum", "dropout")
RUN_SEPARATOR = " - "  # Weights & Biases names an exported column "RUN - METRIC"

_HELD_OUT = frozenset({"val", "valid", "validation", "eval", "evaluation", "dev", "holdout", "test"})
_TRAINING = frozenset({"train", "training", "trn", "tr"})
_REWARDS = frozenset({"reward", "rewards", "rew", "return", "returns", "psnr"})
_SPLITS = _HELD_OUT | _TRAINING
_BOOKKEEPING = re.compile(r"\b(config|hparams?|scale|weight|coef|norm|std|var|count|time|runtime|lr)\b")
# The first match wins: "dice_loss" is a loss, and "top1_err" an error.
_KINDS: tuple[tuple[Kind, re.Pattern[str]], ...] = (
    ("perplexity", re.compile(r"\b(ppl|perplexity)\b")),
    ("loss", re.compile(r"loss(es)?\d*\b|\b(nll|ce|bce|xent|cross ?entropy|bp[bcd]|r?mse|mae|cost)\b")),
    ("loss", re.compile(r"\b(squared|absolute)\b.* error\b")),
    ("error", re.compile(r"\b(err|error|[wce]er)\d*\b")),
    (
        "accuracy",
        re.compile(
            r"\b([am]?acc|accuracy|top ?\d|f ?1|auc|auroc|m?ap|m?iou|m?dice|bleu|rouge|precision|prec|recall"
            r"|ssim|ndcg|mrr|exact match)\d*\b"
        ),
    ),
)
_RATE = re.compile(r"\b(lrs?|learning ?rate)\d*\b")
_NOT_IN_FORCE = re.compile(r"\b(config|hparams?|base|initial|init|peak|scale|mult|factor|ratio|loss)\b")
_EPOCHS = ("epoch", "epochs", "train epoch", "current epoch")
# In order of preference. Names are compared as words, so "_step", "Step" and "STEP" are one.
_COUNTERS = (
    *("global step", "globalstep", "trainer global step", "train global step", "step", "steps"),
    *("train step", "training step", "iter", "iters", "iteration", "iterations", "iter num"),
    *("update", "updates", "num updates", *_EPOCHS, "training iteration", "round", "batch"),
    *("timestep", "timesteps", "time total timesteps", "episode", "tokens"),
)
_LONGEST_LIST = 16  # a short list, such as COCO's twelve scores, gives a column for each item


def leaves(record: Mapping[str, Any], prefix: str = "") -> Iterator[tuple[str, Any]]:
    """The numbers and strings in a record, where what is nested goes by a name such as "val/loss"."""
    for key, value in record.items():
        name = prefix + key.strip()
        kind = type(value)
        if kind is float or kind is str or (kind is int and abs(value) < 1e300):
            yield name, value
        elif kind is dict and prefix.count("/") < 8:
            yield from leaves(value, f"{name}/")
        elif kind is list and len(value) <= _LONGEST_LIST and prefix.count("/") < 8:
            items = {str(index): item for index, item in enumerate(value)}
            yield from leaves({key: value[0]}, prefix) if len(value) == 1 else leaves(items, f"{name}/")


def split_run(name: str) -> tuple[str | None, str]:
    """The run and the metric in a name like "bright-sun-7 - val/loss"; no run in any other name."""
    run, separator, metric = name.rpartition(RUN_SEPARATOR)
    return (run, metric) if separator and run and metric else (None, name)


@lru_cache(maxsize=4096)
def words_of(name: str) -> tuple[str, ...]:
    """The lower-case words of a name, without its run: "Val/Loss" and "valLoss" give ("val", "loss")."""
    spaced = re.sub(r"(?<=[a-z]{2})(?=[A-Z])", " ", split_run(name)[1])
    return tuple(re.findall(r"[^\W_]+", spaced.lower()))


def counters_among(names: Iterable[str]) -> list[str]:
    """The columns that count progress, the best first."""
    return sorted(filter(counter_rank, dict.fromkeys(names)), key=counter_rank)


@lru_cache(maxsize=4096)
def counter_rank(name: str) -> int:
    """1 for the best name of a counter, and 0 for a name that counts no progress."""
    spelt = " ".join(words_of(name))
    return _COUNTERS.index(spelt) + 1 if spelt in _COUNTERS and split_run(name)[0] is None else 0


def counts_epochs(name: str) -> bool:
    return " ".join(words_of(name)) in _EPOCHS


def is_band(name: str) -> bool:
    """Whether this is an edge of the band that Weights & Biases exports beside each line."""
    return name.upper().endswith(("__MIN", "__MAX"))


@lru_cache(maxsize=4096)
def kind_of(name: str) -> Kind | None:
    """An accuracy is any bounded score that rises, and an error any bounded rate that falls."""
    text = " ".join(words_of(name))
    if is_band(name) or _BOOKKEEPING.search(text):
        return None
    return next((kind for kind, pattern in _KINDS if pattern.search(text)), None)


def is_reward(name: str) -> bool:
    """Whether this is a metric that rises with no upper bound."""
    return kind_of(name) is None and not _REWARDS.isdisjoint(words_of(name))


def higher_is_better(name: str) -> bool | None:
    """None where the name does not say."""
    if kind := kind_of(name):
        return kind == "accuracy"
    return True if is_reward(name) or {"score", "fitness"} & set(words_of(name)) else None


def is_validation(name: str) -> bool | None:
    """True for a held-out split, False for the training split, None where the name does not say."""
    words = set(words_of(name))
    if words & _HELD_OUT:
        return True
    if words & _TRAINING:
        return False
    return True if split_run(name)[1].lower().startswith("metrics/") else None  # as Ultralytics logs scores


def is_split(name: str) -> bool:
    """Whether the name is that of a split and nothing more, like "train" or "validation"."""
    return name.strip().lower() in _SPLITS


@lru_cache(maxsize=4096)
def control_of(name: str) -> str | None:
    """The control that a column records, if any: "lr-Adam" is `lr`, but "lr-Adam-momentum" is `momentum`."""
    text = " ".join(words_of(name))
    if is_band(name) or _NOT_IN_FORCE.search(text):
        return None
    if re.search(r"\b(weight ?decay|wd)\b", text):
        return "weight_decay"
    if re.search(r"\b(momentum|beta ?1)\b", text) and not re.search(r"\b(ema|bn|teacher|norm)\b", text):
        return "momentum"
    if re.search(r"\bdropout\b", text):
        return "dropout"
    return "lr" if _RATE.search(text) else None


def companion_of(name: str, names: Iterable[str]) -> str | None:
    """The same quantity on the other split, or else the main loss there, among the names of the same run."""
    run, held_out = split_run(name)[0], bool(is_validation(name))
    subject = set(words_of(name)) - _SPLITS
    others = [other for other in names if other != name and split_run(other)[0] == run and kind_of(other)]
    if not held_out and is_validation(name) is None and kind_of(name) != "loss":
        # A bare score such as "mIoU" is held out, unless a held-out twin shows that it is the training one.
        held_out = not any(is_validation(other) and kind_of(other) == kind_of(name) for other in others)

    def distance(other: str) -> tuple[bool, int, bool]:
        words = set(words_of(other))
        return kind_of(other) != kind_of(name), len((words - _SPLITS) ^ subject), "test" in words

    candidates = [
        other
        for other in others
        if bool(is_validation(other)) != held_out and kind_of(other) in (kind_of(name), "loss")
    ]
    return min(candidates, key=distance, default=None)


def anonymous(name: str) -> str:
    """A recognised metric's split and kind and nothing else: "eval_acme_nll" gives "val_loss"."""
    split = {True: "val_", False: "train_", None: ""}[is_validation(name)]
    if "test" in words_of(name):
        split = "test_"
    return f"{split}{kind_of(name)}"


def by_interest(names: Iterable[str]) -> list[str]:
    """The recognised metrics, from the one most worth forecasting: the validation loss comes first."""

    def rank(name: str) -> tuple[bool, int, bool, int]:
        words, kind = words_of(name), kind_of(name)
        order = {"loss": 0, "perplexity": 1}.get(kind or "", 2)
        return not is_validation(name), order, "test" in words, len(set(words) - _SPLITS)

    return sorted(filter(kind_of, names), key=rank)
