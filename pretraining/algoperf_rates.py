"""The rates of AlgoPerf runs, rebuilt from their settings for the submissions whose source fixes a schedule.

The sources are in mlcommons/algorithms_results_v0.5 and mlcommons/algorithmic-efficiency. The test-only
workloads have no entry here: they stand for logs without a rate.
"""

import json
from collections.abc import Mapping
from itertools import pairwise
from typing import Any

import numpy as np

from foretune.records.curve import Floats

# Each workload's `step_hint`, the length that schedules are planned for.
STEP_HINTS = {
    "criteo1tb": 10_666,
    "fastmri": 36_189,
    "imagenet": 186_666,
    "librispeech_conformer": 80_000,
    "librispeech_deepspeech": 48_000,
}
CASPR_CYCLES = (0.53571619898, 0.75, 1)  # where each of its three cosines reaches zero


def controls(run: Mapping[str, Any], steps: Floats) -> dict[str, Any]:
    """The mean rate between each step and the one before, and the weight decay; nothing if unknown."""
    hint = next((hint for name, hint in STEP_HINTS.items() if run["workload"].startswith(name)), None)
    if hint is None or run["ruleset"] != "external_tuning":
        return {}
    settings = json.loads(run["hparams_json"])
    time = np.arange(steps[-1] + 1) / hint
    match run["submission"]:
        case "prize_qualification_baseline":
            shape = _cosine(np.minimum(time, 1), settings["warmup_factor"])
        case "nadamp" | "generalized_adam" if "cosine_decay_fraction" in settings:
            progress = np.minimum(time / settings["cosine_decay_fraction"], 1)
            shape = _cosine(progress, settings["warmup_steps_fraction"])
        case "shampoo_submission":  # PyTorch's cosine rises again past its end, unlike Optax's
            shape = _cosine(time / settings["step_hint_factor"], settings["warmup_factor"])
        case "caspr_adaptive":
            shape = _cosine(np.minimum(time / CASPR_CYCLES[0], 1), settings["warmup_factor"])
            for start, end in pairwise(CASPR_CYCLES):
                cycle = np.cos(np.pi / 2 * np.minimum((time - start) / (end - start), 1)) ** 2
                shape = np.where(
                    time < start, shape, cycle * _cosine(np.array(start), settings["warmup_factor"])
                )
        case _:
            return {}
    total = np.cumsum(shape)[steps.astype(int)]
    rates = settings["learning_rate"] * np.diff(total, prepend=0) / np.maximum(np.diff(steps, prepend=0), 1)
    return {"lr": rates, "weight_decay": settings["weight_decay"]}


def _cosine(progress: Floats, warmup: float) -> Floats:
    return np.where(
        progress < warmup, progress / warmup, np.cos(np.pi / 2 * (progress - warmup) / (1 - warmup)) ** 2
    )
