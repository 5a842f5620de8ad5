"""The stores of TensorBoard and MLflow, which keep a row for each value of each metric."""

import sqlite3
from collections.abc import Iterator, Sequence
from contextlib import closing
from pathlib import Path

import polars as pl

from foretune.errors import UsageError, import_extra
from foretune.logs.sheet import Sheet

_SCHEMA = {"key": pl.String, "step": pl.Float64, "value": pl.Float64}
_MOST_DATABASE_ROWS = 5_000_000
_MLFLOW_ROWS = """
    SELECT metrics.key, metrics.step, metrics.value, metrics.is_nan, runs.name, runs.run_uuid
    FROM metrics JOIN runs ON runs.run_uuid = metrics.run_uuid
    WHERE runs.lifecycle_stage = 'active' ORDER BY metrics.timestamp, metrics.rowid
"""


def read_events(files: Sequence[tuple[str, Path]]) -> Sheet:
    """The scalars in event files, oldest file first. Each file comes with a prefix for its tags."""
    rows = [(prefix + tag, step, value) for prefix, path in files for tag, step, value in _scalars(path)]
    return Sheet(pl.DataFrame(rows, _SCHEMA, orient="row"), "TensorBoard events")


def _scalars(path: Path) -> Iterator[tuple[str, float, float]]:
    package = "tensorboard.backend.event_processing"
    loaders = import_extra(f"{package}.event_file_loader", "tensorboard", "reading TensorBoard events")
    from tensorboard.util.tensor_util import make_ndarray

    # An absolute path, so that TensorBoard takes no part of the name for the scheme of a remote store.
    for event in loaders.LegacyEventFileLoader(str(path.resolve())).Load():
        for value in event.summary.value:
            if value.HasField("simple_value"):
                yield value.tag, float(event.step), value.simple_value
            elif (
                value.HasField("tensor") and not value.tensor.tensor_shape.dim
            ):  # as TensorFlow 2 writes them
                number = make_ndarray(value.tensor)
                if number.dtype.kind in "fiu" and not value.tag.startswith("_hparams_"):
                    yield value.tag, float(event.step), float(number)


def read_mlflow_files(files: Sequence[tuple[str, Path]]) -> Sheet:
    """One file for each named metric, with lines of "timestamp value step"."""
    parts = [pl.DataFrame(schema=_SCHEMA)]
    for name, path in files:
        data = path.read_bytes()
        lines = pl.read_csv(
            data[: data.rfind(b"\n") + 1],
            separator=" ",
            has_header=False,
            schema=dict.fromkeys(("timestamp", "value", "step"), pl.Float64),
            truncate_ragged_lines=True,
            extra_columns="ignore",
            raise_if_empty=False,
        )
        parts.append(lines.select(key=pl.lit(name), step="step", value="value"))
    return Sheet(pl.concat(parts), "MLflow files")


def is_database(path: Path) -> bool:
    if not path.is_file():
        return False
    with path.open("rb") as file:
        return file.read(16) == b"SQLite format 3\0"


def is_other_database(path: Path) -> bool:
    """Whether this is an SQLite file that MLflow did not write, such as a study's store."""
    if not is_database(path):
        return False
    # Even to read a store, SQLite leaves files beside it, unless it is told that nothing changes.
    mode = "mode=ro" if Path(f"{path.resolve()}-wal").exists() else "immutable=1"
    return not _query(path, "SELECT 1 FROM sqlite_master WHERE name = 'latest_metrics'", mode)


def _query(path: Path, query: str, mode: str = "mode=ro") -> list[tuple[object, ...]]:
    try:
        with closing(sqlite3.connect(f"{path.resolve().as_uri()}?{mode}", uri=True)) as connection:
            return connection.execute(query).fetchall()
    except sqlite3.Error as error:
        raise UsageError(f"the database {path.name} cannot be read: {error}") from error


def read_mlflow_database(path: Path) -> Sheet:
    if is_other_database(path):
        raise UsageError(
            "this database is not MLflow's: for a study, use `foretune show` or `foretune export`"
        )
    found = _query(path, f"{_MLFLOW_ROWS} LIMIT {_MOST_DATABASE_ROWS + 1}")
    if len(found) > _MOST_DATABASE_ROWS:
        raise UsageError(
            f"it has more than the limit of {_MOST_DATABASE_ROWS:,} values: export one run as CSV"
        )
    extra = {"is_nan": pl.Int64, "name": pl.String, "id": pl.String}
    rows = pl.DataFrame(found, _SCHEMA | extra, orient="row", strict=False)
    value, name = pl.col("value"), pl.col("name")
    shared_name = pl.col("id").n_unique().over("name") > 1
    rows = rows.select(
        "key",
        "step",
        # MLflow stores NaN as a flag, and infinity as the largest float.
        value=pl.when(pl.col("is_nan") == 1)
        .then(float("nan"))
        .when(value.abs() > 1.79e308)
        .then(value * float("inf"))
        .otherwise(value),
        run=pl.when(shared_name | name.is_null()).then("id").otherwise(name),
    )
    return Sheet(rows, "MLflow database")
