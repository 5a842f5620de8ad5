"""The numbers in a line that a program prints: as JSON, a Python dict, `name=value` or `name: value`."""

import json
import re
from collections.abc import Collection
from functools import cache

from foretune.logs.names import control_of, counter_rank, is_split, is_validation, kind_of, leaves, words_of

Record = dict[str, float]

# Colours and cursor moves, titles and links, and the choice of a character set.
_ESCAPES = re.compile(r"\x1b(?:\[[0-?]*+[ -/]*+[@-~]|\][^\x07\x1b\n]*+(?:\x07|\x1b\\)?|[()].|.)")
_BREAKS = re.compile(r"[\r\n\x08]+")
# The end of a tqdm bar: "[00:12<00:30, 4.1it/s, loss=0.31]".
_BAR = re.compile(r"\[[\d:]{5,12}(?:<[\d:?]{1,12})?, +(?:[\d.]+|\?)\w*/\w+[^\]]{0,500}\]")
_NUMBER = (
    r"(?:(?:np\.\w+|tensor|tf\.Tensor|[aA]rray)\()?\[? *+"
    r"(?P<number>(?>[-+]?(?:[1-9]\d{0,2}(?:,\d{3})+(?:\.\d+)?|(?:\d+\.\d+|\d+|\.\d+)(?:\.?[eE][-+]?\d+)?"
    r"|(?i:nan|inf(?:inity)?))))"
    r"(?!\w|[.,:-]\d)"  # not the start of a word, a version, a time or a date
)
_ALONE = re.compile(_NUMBER + r"\W*")
_QUOTED = re.compile(r"""(['"])(?P<name>[^'"]{1,100}+)\1: *+['"]?""" + _NUMBER)
_NAME = r"[^\W\d][\w/.@-]{0,99}+"
_PAIR = re.compile(rf"(?<!\w)(?P<name>{_NAME})(?:[ \t]*+(?P<sign>[=:])[ \t]*+| ++)" + _NUMBER)
_LOGIN = re.compile(r"://[^\s/@:]*+:\S{0,500}?@[^\s,;|]*+")  # its "password@host:port" would pass for a pair
_WORD_BEFORE = re.compile(r"(?<![\w=:/])([A-Za-z]+) $")
RECORDS = frozenset({"best", "min", "max", "lowest", "highest", "previous", "prev", "target", "baseline"})
_decode = json.JSONDecoder().raw_decode


def plain_lines(output: bytes) -> list[str]:
    """The lines as text with no colour codes. A line that is drawn over another counts as a new one."""
    text = output.decode("utf-8", "replace").replace("\N{NO-BREAK SPACE}", " ")
    return _BREAKS.split(_ESCAPES.sub("", text) if "\x1b" in text else text)


def read_line(line: str, wanted: Collection[str] = ()) -> tuple[Record, Record]:
    """What the line states, and what it only hints at: in a progress bar, or as in "best val_loss=0.3".

    A name in `wanted` is also found where it has spaces or signs, or only a space before its value.
    """
    stated: Record = {}
    hinted: Record = {}
    if "[" in line and (bar := _BAR.search(line)):
        _read_pairs(line[: bar.end()], wanted, hinted, hinted)
        line = line[bar.end() :]
    if "{" in line:
        line = _read_dict(line, stated)
    elif line.lstrip().startswith(("'", '"')):  # of a dict on several lines, where it may be nested
        hinted.update(_quoted(line))
    if line:
        _read_pairs(line, wanted, stated, hinted)
    return stated, hinted


def _read_dict(line: str, stated: Record) -> str:
    """Returns the text around the dict."""
    start = line.index("{")
    try:
        record, end = _decode(line if '"' in line else line.replace("'", '"'), start)
    except (ValueError, RecursionError):  # Python's own words, such as nan, None or tensor(0.5)
        stated.update(_quoted(line[start:]))
        return line
    for name, value in leaves(record):
        if not isinstance(value, str):
            stated[name] = float(value)
        elif found := _ALONE.fullmatch(value):  # the Transformers Trainer prints its numbers in quotes
            stated[name] = _as_float(found)
    return f"{line[:start]}|{line[end:]}" if start or end < len(line) else ""


def _quoted(text: str) -> Record:
    return {found["name"].strip(): _as_float(found) for found in _QUOTED.finditer(text)}


def _read_pairs(line: str, wanted: Collection[str], stated: Record, hinted: Record) -> None:
    if "://" in line:
        line = _LOGIN.sub("|", line)
    for found in _PAIR.finditer(line):
        name, start = found["name"], found.start()
        full = name
        if line[start - 2 : start - 1].isalpha() and line[start - 1] == " ":
            full = _full_name(line[max(start - 100, 0) : start], name, wanted)
        if found["sign"] or counter_rank(name) or (_measures(full, wanted) and not found["number"].isdigit()):
            stated[full] = value = _as_float(found)
            if full != name:
                hinted[name] = value
    for name in wanted:
        if (pattern := _pair_with_signs(name)) and (pair := pattern.search(line)):
            stated[name] = _as_float(pair)


@cache
def _pair_with_signs(name: str) -> re.Pattern[str] | None:
    """For a name such as "mAP50(B)", whose ends only the asker knows."""
    if re.fullmatch(_NAME, name.rpartition(" ")[2]):
        return None
    return re.compile(rf"(?<![\w/.@-]){re.escape(name)}[ \t]*+[=:][ \t]*+{_NUMBER}")


def _full_name(before: str, name: str, wanted: Collection[str]) -> str:
    """A name with the words before it that change its meaning, as in "val loss" and "best accuracy"."""
    word = _WORD_BEFORE.search(before[-20:])
    if word and word[1].lower() in RECORDS:
        return f"{word[1]} {name}"
    full = next((one for one in wanted if " " in one and (before + name).endswith(one)), name)
    if full == name and word and is_split(word[1]) and is_validation(name) is None and not counter_rank(name):
        full = f"{word[1]} {name}"
        full = next((one for one in wanted if words_of(one) == words_of(full)), full)
    return full if full == name else _full_name(before[: len(before) + len(name) - len(full)], full, wanted)


def _measures(name: str, wanted: Collection[str]) -> bool:
    return name in wanted or bool(kind_of(name) or control_of(name))


def _as_float(found: re.Match[str]) -> float:
    return float(found["number"].replace(",", ""))
