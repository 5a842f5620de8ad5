"""What `foretune tune` is asked to do, from its options, from a TOML file, or from both."""

import dataclasses
import re
import shlex
import tomllib
import types
import typing
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

from foretune.errors import UnknownNameError, UsageError
from foretune.messages import suggestion
from foretune.space import Choice, Parameter, Space
from foretune.space.text import KINDS, make_parameter, read_constraint, read_parameter
from foretune.tuning.command import Command

_MOST_BYTES = 2**20
_LEAST = {"steps": 1, "workers": 1, "threads": 1, "rerun": 1}
_UNITS = {"": 1, "s": 1, "m": 60, "h": 3600, "d": 86400}
_DURATIONS = ("time", "trial_time", "grace")
_IN_WORDS = {
    int: "a whole number",
    float: "a number",
    str: "text in quotes",
    bool: "true or false",
    list: "text in quotes, or a list of such",
    dict: "a table",
}


@dataclass(frozen=True)
class Request:
    """Each field is a key of the file, and all but `command` are options too. docs/programs.md has them."""

    command: list[str] = field(default_factory=list)
    params: dict[str, Any] = field(default_factory=dict)
    constraints: list[str] = field(default_factory=list)
    start: dict[str, Any] = field(default_factory=dict)
    minimize: list[str] = field(default_factory=list)
    maximize: list[str] = field(default_factory=list)
    limits: list[str] = field(default_factory=list)
    log: str = ""
    counter: str | None = None
    steps: int | None = None
    trials: int | None = None
    more: int | None = None
    budget: float | None = None
    time: float | None = None
    rerun: int | None = None
    sampler: str = "auto"
    stopper: str = "auto"
    false_stops: float | None = None
    seed: int | None = None
    store: str | None = None
    name: str | None = None
    accept_change: bool = False
    workers: int | None = None
    threads: int | None = None
    gpus: float | None = None
    ray: str | None = None
    trial_time: float | None = None
    grace: float = 10
    retries: int = 2
    env: dict[str, Any] = field(default_factory=dict)
    cwd: str = ""
    home: Path = field(default_factory=Path.cwd)  # where relative paths start: the file's folder

    def space(self) -> Space:
        parameters = {}
        for name, written in self.params.items():
            try:
                if not re.fullmatch(r"[^\W\d][\w./-]*", name):
                    raise UsageError("a name is made of letters, digits, _, -, . and /, with a letter first")
                parameters[name] = _parameter(written)
            except UsageError as error:
                raise UsageError(f"parameter {name!r}: {error}") from None
        return Space(parameters, [read_constraint(text, parameters) for text in self.constraints])

    def template(self) -> Command:
        as_python = [
            name
            for name, written in self.params.items()
            if isinstance(written, str) and re.search(r"\b(True|False|None)\b", written.partition(" if ")[0])
        ]
        environment = {name: str(value) for name, value in self.env.items()}
        return Command(self.command, list(self.params), self.home, environment, self.cwd, self.log, as_python)

    def limit_ranges(self) -> dict[str, tuple[float | None, float | None]]:
        """The limits, as a study takes them."""
        ranges: dict[str, tuple[float | None, float | None]] = {}
        for text in self.limits:
            found = re.fullmatch(
                r"\s*(.+?)\s*([<>])=?\s*([-+]?(?:\d+\.?\d*|\.\d+)(?:[eE][-+]?\d+)?)\s*", text
            )
            if not found:
                raise UsageError(f"the limit {text!r} cannot be read; write one such as 'latency<=20'")
            low, high = ranges.get(found[1], (None, None))
            ranges[found[1]] = (low, float(found[3])) if found[2] == "<" else (float(found[3]), high)
        return ranges


_TYPES = {name: kind for name, kind in typing.get_type_hints(Request).items() if name != "home"}


def make_request(options: Mapping[str, Any], file: Path | None = None) -> Request:
    """The options that are given win over the file."""
    request = Request() if file is None else _read_file(file)
    given = {key: _checked(key, value, f"--{key.replace('_', '-')}") for key, value in options.items()}
    for key in ("params", "start", "env"):
        given[key] = getattr(request, key) | given.get(key, {})
    if "minimize" in given or "maximize" in given:
        given = {"minimize": [], "maximize": []} | given
    if "store" in given:
        given["store"] = _placed(given["store"], Path.cwd())
    request = dataclasses.replace(request, **given)
    if not request.command:
        raise UsageError("there is no program to tune; give it after --, as in: -- python train.py --lr {lr}")
    if not request.params:
        raise UsageError("there is nothing to tune; give a range, as in --param 'lr=log(1e-5,1)'")
    if not (request.minimize or request.maximize):
        raise UsageError("there is no objective; name a metric, as in --minimize val_loss")
    return request


def named(pairs: Sequence[str], option: str, example: str) -> dict[str, str]:
    """The values of an option that is given as NAME=TEXT."""
    found: dict[str, str] = {}
    for pair in pairs:
        name, sign, text = pair.partition("=")
        if not (sign and (name := name.strip())):
            raise UsageError(f"{option} {pair!r} lacks a name and =; write it as in {option} '{example}'")
        if name in found:
            raise UsageError(f"{option} gives {name!r} twice; keep one")
        found[name] = text
    return found


def _read_file(path: Path) -> Request:
    try:
        with path.open(encoding="utf-8-sig") as file:
            text = file.read(_MOST_BYTES + 1)
        if len(text) > _MOST_BYTES:
            raise UsageError(f"it is larger than the limit of {_MOST_BYTES >> 20} MB; is it the right file?")
        values: dict[str, Any] = {}
        for written, value in tomllib.loads(text).items():
            if (key := written.replace("-", "_")) not in _TYPES:
                raise UnknownNameError(f"there is no key {written!r}; {suggestion(key, _TYPES)}")
            values[key] = _checked(key, value, written)
        home = path.absolute().parent
        if "store" in values:
            values["store"] = _placed(values["store"], home)
        values |= {key: _flat(values[key], key) for key in ("params", "start") if key in values}
        request = Request(**values, home=home)
        for name, written in request.params.items():
            is_word = isinstance(written, str) and not re.match(r"\s*(\w+\s*\(|\[|flag\b)", written)
            if name in _TYPES and (is_word or isinstance(written, int | float)):
                raise UsageError(f"{name} is taken for a parameter; move it above [params]")
    except OSError as error:
        raise UsageError(f"cannot read {path}: {error.strerror}; check the path") from None
    except UnicodeDecodeError:
        raise UsageError(f"{path} is not UTF-8 text; save it as UTF-8") from None
    except (tomllib.TOMLDecodeError, RecursionError) as error:
        raise UsageError(f"{path} is not valid TOML: {error}; mend that place") from None
    except UsageError as error:
        raise UsageError(f"{path}: {error}") from None
    return request


def _placed(store: str, folder: Path) -> str:
    is_address = re.match(r"\w[\w+]+:|:memory:", store) or not store
    return store if is_address else str(folder / Path(store).expanduser())


def _checked(key: str, value: Any, label: str) -> Any:
    kind = _TYPES[key]
    kind = typing.get_args(kind)[0] if isinstance(kind, types.UnionType) else typing.get_origin(kind) or kind
    if key in _DURATIONS and isinstance(value, str):
        if not (found := re.fullmatch(r"(\d+\.?\d*|\.\d+) ?([smhd]?)", value.strip())):
            raise UsageError(f"{label} takes a time such as 90s, 20m or 1.5h, not {value!r}")
        value = float(found[1]) * _UNITS[found[2]]
    if key == "command" and isinstance(value, str):
        try:
            value = shlex.split(value.replace("\\\n", " "))
        except ValueError as error:
            raise UsageError(f"the command cannot be split into words: {error}; give a list") from None
        if shell := next((word for word in value if word in ("|", "||", "&&", ";", ">", ">>", "2>&1")), None):
            raise UsageError(f"the command holds {shell}, but no shell runs it; put it in a script")
    if kind is list:
        value = value if isinstance(value, list) else [value]
        value = [str(word) if key == "command" and type(word) in (int, float) else word for word in value]
    elif kind in (int, float) and type(value) in (int, float):
        if not (least := _LEAST.get(key, 0)) <= value < 1e18:
            raise UsageError(f"{label} must be {least} or more, and finite, not {value}")
        value = kind(value) if kind(value) == value else value
    if type(value) is not kind or (kind is list and not all(isinstance(item, str) for item in value)):
        raise UsageError(f"{label} takes {_IN_WORDS[kind]}, not {value!r}")
    if key == "env" and (
        odd := [name for name, text in value.items() if type(text) not in (str, int, float)]
    ):
        raise UsageError(f"{label}: {odd[0]} takes text in quotes")
    return value


def _flat(table: Mapping[str, Any], key: str, prefix: str = "") -> dict[str, Any]:
    """TOML reads a name such as model.width as a table in a table."""
    flat: dict[str, Any] = {}
    for name, value in table.items():
        is_group = isinstance(value, dict) and (key == "start" or not _is_range(value))
        flat |= _flat(value, key, f"{prefix}{name}.") if is_group else {prefix + name: value}
    return flat


def _is_range(table: Mapping[str, Any]) -> bool:
    return (
        not table
        or "when" in table
        or any(
            isinstance(value, int | float) or (name in KINDS and isinstance(value, list))
            for name, value in table.items()
        )
    )


def _parameter(written: Any) -> Parameter:
    if isinstance(written, str):
        return read_parameter(written)
    if isinstance(written, list):
        return Choice(written)
    example = 'write "log(1e-5, 1)", a list of options, or { log = [1e-5, 1] }'
    if not isinstance(written, dict):
        raise UsageError(f"{written!r} is no range; {example}")
    kinds = [key for key, value in written.items() if key in KINDS and (key == "flag" or type(value) is list)]
    if len(kinds) != 1:
        raise UsageError(f"its table, with {', '.join(written) or 'no key'}, is not one range; {example}")
    options = {key: value for key, value in written.items() if key != kinds[0]}
    if isinstance(options.get("when"), dict):
        options["when"] = _flat(options["when"], "start")
    return make_parameter(kinds[0], [] if kinds[0] == "flag" else written[kinds[0]], options)
