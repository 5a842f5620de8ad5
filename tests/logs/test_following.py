import json

import pytest

from foretune.logs.following import Follower


def append(path, text):
    path.parent.mkdir(parents=True, exist_ok=True)
    with path.open("a") as file:
        file.write(text)


def test_each_row_comes_once_and_never_half_written(tmp_path):
    text = "step,loss,val_loss\n" + "".join(f"{n},{1 / n},\n{n},,{2 / n}\n" for n in (7, 90, 110))
    follower, found = Follower(tmp_path / "log.csv", "val_loss"), []
    for start in range(0, len(text), 7):
        append(tmp_path / "log.csv", text[start : start + 7])
        found += follower.news()
    assert len(found) >= 2
    found += follower.news(ended=True)
    cells = [(step, name, value) for step, record in found for name, value in record.items()]
    assert cells == [(n, name, k / n) for n in (7, 90, 110) for name, k in (("loss", 1), ("val_loss", 2))]


def test_an_earlier_runs_rows_are_left_out(tmp_path):
    append(tmp_path / "log.csv", "epoch,loss\n1,9\n2,8\n3,7\n")
    follower = Follower(tmp_path / "log.csv", "loss")
    assert follower.news(ended=True) == []
    assert "did not write" in follower.trouble
    append(tmp_path / "log.csv", "2,5\n")
    assert follower.news() == [(2, {"loss": 5})]


@pytest.mark.parametrize(
    ("old", "new"),
    [
        ("epoch,loss\n1,9\n2,8\n3,7\n4,", "1,6\n2,5\n"),
        ("epoch,loss\n1,9\n2,8\n3,7\n4,", "epoch,loss\n2,5\n"),
        ('{"epoch": 1, "loss": 9}\n{"epoch": 3, "lo', '{"epoch": 1, "loss": 6}\n{"epoch": 2, "loss": 5}\n'),
        ('{"epoch": 1, "loss": 9}', '\n{"epoch": 2, "loss": 5}'),
    ],
)
def test_so_are_those_of_a_run_that_left_its_last_line_open(tmp_path, old, new):
    append(tmp_path / "log.txt", old)
    follower = Follower(tmp_path / "log.txt", "loss")
    append(tmp_path / "log.txt", new)
    assert follower.news(ended=True) == [(2, {"loss": 5})]


def test_a_log_written_anew_is_read_whole(tmp_path):
    append(tmp_path / "log.csv", "epoch,loss\n1,9\n")
    follower = Follower(tmp_path / "log.csv", "loss")
    (tmp_path / "log.csv").write_text("epoch,loss\n1,4\n2,3\n")
    assert follower.news() == [(1, {"loss": 4}), (2, {"loss": 3})]


def test_the_new_run_in_a_folder_of_old_ones(tmp_path):
    append(tmp_path / "logs/version_9/metrics.csv", "step,epoch,loss\n10,0,9\n20,1,8\n")
    followers = [Follower(tmp_path / place, "loss", "epoch") for place in ("logs", "logs/*/metrics.csv")]
    append(tmp_path / "logs/version_10/metrics.csv", "step,epoch,loss\n10,0,4\n20,1,3\n")
    append(tmp_path / "logs/version_10/config.json", '{"lr": 0.1}')
    for follower in followers:
        assert [(step, record["loss"]) for step, record in follower.news()] == [(0, 4), (1, 3)]


def test_the_checkpoints_of_a_trainer(tmp_path):
    follower, history = Follower(tmp_path, "eval_loss"), []
    for step in (10, 20, 30):
        history.append({"step": step, "eval_loss": 1 / step})
        append(tmp_path / f"checkpoint-{step}/trainer_state.json", json.dumps({"log_history": history}))
        assert follower.news() == [(step, {"eval_loss": 1 / step})]


def test_a_file_of_final_results_in_a_folder(tmp_path):
    follower = Follower(tmp_path, "loss")
    append(tmp_path / "results.json", '{"loss": 0.5}')
    follower.news(ended=True)
    assert follower.last == {"loss": 0.5}
