import numpy as np
import pytest

from foretune import Curve, UsageError
from pretraining import corpus
from pretraining.corpus import Record


def family():
    trunk = Curve(
        [0, 10, 16_000_000],
        {"val_loss": [2.5, -np.inf, np.nan], "train_loss": [None, -1.25, 2.0**100]},
        {"lr": [0, 0.5, 0.25]},
        horizon=20_000_000,
        name="keep",
    )
    return [Record("a/x", trunk), Record("a/x", Curve([0, 10], {"val_accuracy": [0, 1]}), 0, 10)]


@pytest.mark.parametrize("records", [family(), []])
def test_a_corpus_comes_back_as_it_was_saved(tmp_path, records):
    corpus.save(records, tmp_path / "runs.npz")
    loaded = corpus.load(tmp_path / "runs.npz")
    assert loaded == records
    assert [(run.curve.name, run.curve.horizon) for run in loaded] == [
        (run.curve.name, run.curve.horizon) for run in records
    ]


@pytest.mark.parametrize("bits", [8, 13, 23])
def test_fewer_bits_keep_the_stated_precision_and_exact_steps(tmp_path, bits):
    rng = np.random.default_rng(0)
    values = (rng.normal(size=500) * 10 ** rng.uniform(-20, 20, 500)).astype(np.float32)
    steps = np.arange(500) * 10_007
    corpus.save([Record("a", Curve(steps, {"val_loss": values}))], tmp_path / "runs.npz", bits=bits)
    found_steps, found = corpus.load(tmp_path / "runs.npz")[0].curve.series("val_loss")
    assert np.array_equal(found_steps, steps)
    np.testing.assert_allclose(found, values, rtol=2.0 ** -(bits + 1))


def test_joining_keeps_each_branch_with_its_parent():
    assert [run.parent for run in corpus.join([family(), [], family()])] == [None, 0, None, 2]


def test_a_column_that_would_be_lost_is_refused(tmp_path):
    with pytest.raises(UsageError, match="bleu"):
        corpus.save([Record("a", Curve([1], {"bleu": [1]}))], tmp_path / "runs.npz")
