"""A command with placeholders, and the arguments that it gives for one trial. No shell takes part."""

import json
import math
import os
import re
import shlex
import shutil
from collections.abc import Collection, Mapping, Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

import numpy as np

from foretune.errors import UnknownNameError, UsageError
from foretune.messages import suggestion
from foretune.space import Choice, Space

CONFIG_FILE = "parameters.json"  # many programs write a config.json of their own
_OF_THE_TRIAL = ("trial", "seed", "folder", "config", "here")
_OF_THE_REST = ("{options}", "{pairs}")
_NAME = r"-{0,2}[^\W\d][\w./-]*"
_PLACEHOLDER = re.compile(rf"\{{\{{({_NAME})\}}\}}|(?<!\$)\{{({_NAME})\}}")
_OPTION = re.compile(r"--?[^\W\d][\w.-]*")
_SHELLS = ("sh", "bash", "dash", "zsh", "ksh", "fish", "csh", "tcsh")
_INTERPRETERS = re.compile(r"python[\d.]*|perl|ruby|node|Rscript|julia|lua|(ba|da|z)?sh")


@dataclass(frozen=True)
class Call:
    """What one trial starts."""

    arguments: list[str]
    environment: dict[str, str]
    directory: Path
    log: Path | None

    def __str__(self) -> str:
        """As it would be typed in a shell."""
        settings = [f"{name}={shlex.quote(value)}" for name, value in self.environment.items()]
        return " ".join([*settings, shlex.join(self.arguments)])


@dataclass(frozen=True)
class Command:
    words: Sequence[str]
    names: Sequence[str]  # of the parameters
    home: Path  # where relative paths start
    environment: Mapping[str, str] = field(default_factory=dict)
    directory: str = ""
    log: str = ""
    as_python: Collection[str] = ()  # parameters whose options were typed as True, False or None

    def for_trial(self, config: Mapping[str, Any], number: int, seed: int, folder: Path) -> Call:
        own = zip(_OF_THE_TRIAL, (number, seed, folder, folder / CONFIG_FILE, self.home), strict=True)
        texts = {name: str(value) for name, value in own if name not in self.names}
        texts |= {name: self._text(name, value) for name, value in config.items()}
        arguments: list[str] = []
        for index, word in enumerate(self.words):
            if self._is_inactive(word, config):
                if arguments and self._is_value_of_option(index):
                    arguments.pop()
            else:
                self._refuse_code(index, texts)
                arguments += self._expanded(word, config, texts)
        environment = {
            name: self._filled(text, texts)
            for name, text in self.environment.items()
            if not self._is_inactive(text, config)
        }
        directory = self.home / os.path.expanduser(self._filled(self.directory, texts))
        log = directory / os.path.expanduser(self._filled(self.log, texts)) if self.log else None
        return Call(arguments, environment, directory, log)

    def _text(self, name: str, value: Any) -> str:
        if isinstance(value, str):
            return value
        if isinstance(value, float) and 1e-20 < abs(value) < 1e16:
            # With no exponent: argparse takes -1e-05 for an option, and YAML takes 1e-05 for a string.
            return np.format_float_positional(value, trim="0")
        return repr(value) if name in self.as_python else json.dumps(value, separators=(",", ":"))

    def _placed_in(self, text: str) -> list[str]:
        names = (found[2].lstrip("-") for found in _PLACEHOLDER.finditer(text) if found[2])
        return [name for name in names if name in self.names or name in _OF_THE_TRIAL]

    def _is_inactive(self, text: str, config: Mapping[str, Any]) -> bool:
        placed = self._placed_in(text)
        is_all_there_is = not re.search(r"\s", text)  # a script around the placeholder must stay
        return bool(placed) and is_all_there_is and all(n in self.names and n not in config for n in placed)

    def _is_value_of_option(self, index: int) -> bool:
        before, word = self.words[index - 1], self.words[index]
        if not _OPTION.fullmatch(before) or word.startswith(("-", "{-")):
            return False
        # In `--verbose a={a}` the option stands alone. In `--set a={a} --set b={b}` it does not.
        return "=" not in word or self.words.count(before) > 1

    def _filled(self, text: str, texts: Mapping[str, str]) -> str:
        def fill(found: re.Match[str]) -> str:
            if found[1]:
                return f"{{{found[1]}}}"
            return texts.get(found[2], "" if found[2] in self.names else found[0])

        return _PLACEHOLDER.sub(fill, text)

    def _expanded(self, word: str, config: Mapping[str, Any], texts: Mapping[str, str]) -> list[str]:
        if word in _OF_THE_REST and word[1:-1] not in self.names:
            rest = [name for name in self.unplaced(by_name=True) if name in config]
            if word == "{pairs}":
                return [f"{name}={texts[name]}" for name in rest]
            return [part for name in rest for part in self._option(f"--{name}", config[name])]
        if (found := _PLACEHOLDER.fullmatch(word)) and (found[2] or "").startswith("-"):
            name = found[2].lstrip("-")
            return self._option(found[2], config[name] if name in config else texts[name])
        return [self._filled(word, texts)]

    def _option(self, option: str, value: Any) -> list[str]:
        if value is None or isinstance(value, bool):
            return [option] if value else []
        items = value if isinstance(value, list | tuple) else [value]
        return [option, *(self._text(option.lstrip("-"), item) for item in items)]

    def _refuse_code(self, index: int, texts: Mapping[str, str]) -> None:
        """Inside the script of `sh -c`, a value would be run as code."""
        if not (index > 1 and re.fullmatch(r"-[a-z]*c", self.words[index - 1])):
            return
        if any(Path(word).name in _SHELLS for word in self.words[: index - 1]):
            for name in self._placed_in(self.words[index]):
                if name in texts and shlex.quote(texts[name]) != texts[name]:
                    raise UsageError(
                        f"{{{name}}} may be {texts[name]!r}, which the shell would read as code; "
                        f"""pass it as an argument, as in sh -c 'train "$1"' sh {{{name}}}"""
                    )

    def unplaced(self, *, by_name: bool = False) -> list[str]:
        """The parameters that never reach the program; `by_name`, those with no placeholder of their own."""
        placed = {
            name for text in (*self.words, *self.environment.values()) for name in self._placed_in(text)
        }
        takes_all = "config" in placed - set(self.names) or any(word in _OF_THE_REST for word in self.words)
        return [] if takes_all and not by_name else [name for name in self.names if name not in placed]

    def shares_log(self, space: Space, *, reruns: bool) -> bool:
        """Whether two trials may write to one place. Re-runs repeat both configs and seeds."""
        placed = set(self._placed_in(self.log + self.directory))
        own, parameters = placed.difference(self.names), space.parameters
        by_config = placed.issuperset(self.names) or any(
            parameters[name].size == math.inf and not parameters[name].when for name in placed - own
        )
        is_apart = (all if reruns else any)([by_config, "seed" in own])
        return bool(self.log) and not is_apart and own.isdisjoint(("trial", "folder"))

    def check(self, space: Space, folder: Path) -> None:
        """Refuse what no trial could get past."""
        for text in (*self.words, *self.environment.values(), self.directory, self.log):
            self._check_placeholders(text)
        if missing := [name for name in self.unplaced() if name not in space.live]:
            raise UsageError(
                f"the command never uses the parameter {missing[0]!r}; put {{{missing[0]}}} in it, "
                "or {options} to pass each parameter as --name value"
            )
        for name, parameter in space.parameters.items():
            for option in parameter.options if isinstance(parameter, Choice) else ():
                if "\0" in (text := self._text(name, option)):
                    raise UsageError(
                        f"parameter {name!r}: an argument cannot hold a NUL character; remove it"
                    )
                for index in range(len(self.words)):
                    self._refuse_code(index, {name: text})
        self._check_program(self.for_trial(space.complete({}), 0, 0, folder))

    def _check_placeholders(self, text: str) -> None:
        for found in _PLACEHOLDER.finditer(text):
            name, is_whole = found[2] or "", found[0] == text
            if name.lstrip("-") in (*self.names, *_OF_THE_TRIAL) or found[0] in _OF_THE_REST:
                if (
                    not is_whole
                    and (name.startswith("-") or found[0] in _OF_THE_REST)
                    and name not in self.names
                ):
                    raise UsageError(f"{found[0]} gives several arguments; make it a word of its own")
            # Braces in the midst of code, as in Perl's $config{lr}, are the program's own.
            elif name and not re.search(r"\s|\$\w+\{", text):
                raise UnknownNameError(
                    f"{found[0]} is no parameter (to pass the braces on, double them); "
                    + suggestion(name.lstrip("-"), [*self.names, *_OF_THE_TRIAL])
                )

    def _check_program(self, call: Call) -> None:
        if not self._placed_in(self.directory) and not call.directory.is_dir():
            raise UsageError(f"there is no folder {call.directory} to run the program in; check --cwd")
        program, *rest = call.arguments or [""]
        path = call.directory / program
        if not shutil.which(path if "/" in program else program, path=call.environment.get("PATH")):
            if path.is_file():
                raise UsageError(
                    f"{program} cannot be run as it is; name its interpreter, as in `python {program}`, "
                    f"or make it executable and give its path, as in ./{path.name}"
                )
            raise UsageError(f"there is no program {program!r}; check its name, or give its path")
        is_script = rest and _INTERPRETERS.fullmatch(path.name) and re.fullmatch(r"[^-].*\.\w+", rest[0])
        if is_script and not (call.directory / rest[0]).exists():
            way_out = f"write {{here}}/{rest[0]}" if self.directory else "check its name"
            raise UsageError(f"there is no script {rest[0]} in {call.directory}; {way_out}")
