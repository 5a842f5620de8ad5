"""What a printed line says of its metrics, given the lines around it: their split and their step."""

import re
from collections.abc import Iterable, Iterator
from dataclasses import dataclass

from foretune.logs.names import control_of, counters_among, is_split, is_validation, kind_of, words_of
from foretune.logs.printed import RECORDS, Record, read_line

_TOTAL = re.compile(r"([A-Za-z_]{1,20})[ :=\[]{1,6}[\d,]{1,15} ?(?:/|of) ?(\d[\d,]{0,14})")  # "Epoch [3/20]"
_WORD = re.compile(r"\b([A-Za-z]+)(?:_\d+)?\b")  # LightGBM numbers its sets, as in "valid_1"
_NEXT_PART = re.compile(r"(?<=\d)[^\w.]{1,8}(?=([A-Za-z]+)(?:_\d+)?\b[^)])")
_LABEL = re.compile(r"""(?:\b(?:mode|split|phase|stage|subset)['"]?[ :=]{1,3}['"]?|\((?=\w+\)))(\w+)""")
_DOING = {"validating": "validation", "evaluating": "eval", "testing": "test"}
_OVER = frozenset({"done", "finished", "complete", "completed", "end", "ended", "took"})
_NO_WORDING = re.compile(r"/step|\b(eta|nan|inf)\b")  # these come and go among lines of one kind


@dataclass(frozen=True)
class Statement:
    row: Record
    wording: str  # the words before its first metric, by which lines of one kind know each other

    @property
    def is_record(self) -> bool:
        """As in "New best model (val_loss: 0.3)"."""
        return not RECORDS.isdisjoint(self.wording.split())


def statements(lines: Iterable[str], totals: Record) -> Iterator[Statement]:
    """Counters and rates on lines of their own join the next metrics. `totals` gets each counter's end."""
    waiting: Record = {}
    uncounted: list[Record] = []  # the rows since the last counter
    heading, under_it = "", set[str]()  # a line such as "Validation:", and the metrics that have followed it
    for line in lines:
        stated, _ = read_line(line)
        if counters := counters_among(stated):
            ends = _TOTAL.findall(line)
            totals |= {name: float(end.replace(",", "")) for name, end in ends if name in counters}
        if metrics := list(filter(kind_of, stated)):
            if counters or not under_it.isdisjoint(metrics) or any(map(is_validation, metrics)):
                heading = ""
            row, waiting = waiting | _by_split(line, stated, heading), {}
            under_it.update(metrics)
            uncounted.append(row)
            if counters_among(row):
                uncounted.clear()
            yield Statement(row, _wording(line, metrics))
            continue
        # "epochs=20" and "batch=32" are settings.
        counting = {name: stated[name] for name in counters if not name.lower().endswith(("s", "batch"))}
        if counting and uncounted and not _OVER.isdisjoint(words_of(line[:200])):  # as in "Epoch 3 done"
            for row in uncounted:
                row.update(counting)
        else:
            waiting |= counting
        uncounted = [] if counting else uncounted
        waiting |= {name: stated[name] for name in stated if control_of(name)}
        if (split := _last_split(line)) or counters:
            is_heading = is_validation(split) and len(line.split()) <= 4
            heading, under_it = split if is_heading else "", set()


def _wording(line: str, metrics: list[str]) -> str:
    start = min(line.find(name.rpartition(" ")[2]) % (len(line) + 1) for name in metrics)
    return " ".join(_WORD.findall(_NO_WORDING.sub("", line[:start].lower())))


def _split_in(word: str) -> str:
    return word if is_split(word) else _DOING.get(word.lower(), "")


def _last_split(text: str) -> str:
    return next(filter(None, map(_split_in, reversed(_WORD.findall(text)))), "")


def _by_split(line: str, stated: Record, heading: str) -> Record:
    """In "train: loss=0.5 acc=0.8 | valid: loss=0.4 acc=0.9" there are four metrics."""
    labels = [found for found in _LABEL.finditer(line) if is_split(found[1])]
    if len(labels) > 1:  # "loss 0.5 (train), loss 0.4 (val)"
        cuts = [found.end() for found in labels[:-1]]
    else:
        cuts = [found.end() for found in _NEXT_PART.finditer(line) if _split_in(found[1]) and not labels]
    if not cuts or "{" in line or "%|" in line:  # a dict or a progress bar cannot be read in parts
        return _named(line, stated, labels[0][1] if len(labels) == 1 else heading)
    row: Record = {}
    for number, (start, end) in enumerate(zip([0, *cuts], [*cuts, len(line)], strict=True)):
        part = line[start:end]
        row |= _named(part, read_line(part)[0], labels[number][1] if labels else heading)
    return row


def _named(text: str, stated: Record, default: str) -> Record:
    """Each metric takes the split that is named last before it, unless it has one of its own."""
    row = {}
    for name, value in stated.items():
        if kind_of(name) and is_validation(name) is None:
            split = _last_split(text[: max(text.rfind(name), 0)]) or default
            name = f"{split} {name}" if split and f"{split} {name}" not in stated else name
        row[name] = value
    return row
