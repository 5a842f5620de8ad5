"""Each folder format-N holds a policy as that format first wrote it. Never write one again."""

from pathlib import Path

import numpy as np
import pytest
import torch

import foretune as ft

FOLDER = Path(__file__).parent / "format-1"
DECISIONS = [[[5, 2], [5, 4], [2, 4], [2, 4]], [[5, 5], [2, 1], [2, 4], [2, 1]]]  # for the seeds 0 and 1


def decisions():
    policy = ft.Policy.load(FOLDER)
    return [policy.decide(np.array(policy.frame.typical), seed)[0].tolist() for seed in (0, 1)]


def test_a_policy_in_format_1_decides_as_it_did():
    assert decisions() == DECISIONS
    table = ft.Policy.load(FOLDER).export()
    rates = np.interp([0, 4, 20, 40, 79], table["steps"], table["lr"])
    assert rates == pytest.approx([0.03125, 0.125, 0.1233553, 0.0783208, 0.00186478], rel=1e-5)
    assert table["momentum"][-1] == pytest.approx(0.88975)


def test_the_users_torch_settings_change_no_decision():
    torch.set_default_dtype(torch.float64)
    torch.set_default_device("meta")
    try:
        with torch.autocast("cpu", torch.bfloat16):
            assert decisions() == DECISIONS
    finally:
        torch.set_default_device(None)
        torch.set_default_dtype(torch.float32)


@pytest.mark.parametrize("action", [ft.Policy.load, lambda folder: ft.Policy.load(FOLDER).save(folder)])
def test_a_folder_must_be_a_path(action):
    with pytest.raises(ft.UsageError, match="give its path, not NoneType"):
        action(None)


def test_a_policy_in_format_2_keeps_its_warm_up_and_hold():
    table = ft.Policy.load(FOLDER.with_name("format-2")).export()
    rates = np.interp([7, 15, 47, 64, 79], table["steps"], table["lr"])
    assert rates == pytest.approx([0.05, 0.1, 0.1, 0.05, 0.1 / 32])
