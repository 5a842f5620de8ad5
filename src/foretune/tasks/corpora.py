"""Reads Penn Treebank, LM1B and English-German as lines of text, each assigned to a split."""

import gzip
import importlib.metadata
import unicodedata
import warnings
import zlib
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass
from itertools import islice, zip_longest
from pathlib import Path
from types import ModuleType

from foretune.errors import UsageError, import_extra
from foretune.tasks.sources import Archive, data_files, fingerprint, matching, plain_name

Example = tuple[str, ...]
"""A sentence, or a sentence and its translation."""

# The held-out folder has a shard 00000 under a training shard's name: it is test data.
_LM1B_TRAIN = ("news.en-0000[1-9]-of-*", "news.en-000[1-9]?-of-*")
_LM1B_TEST = "news.en.heldout-*"
_WMT_TEST = "newstest2013"
# Sizes and checksums are those that TensorFlow Datasets records.
ARCHIVES = {
    "lm1b": [
        Archive(
            "https://www.statmt.org/lm-benchmark/1-billion-word-language-modeling-benchmark-r13output.tar.gz",
            1792209805,
            "01ba60381110baf7f189dfd2b8374de371e8c9a340835793f190bdae9e90a34e",
            (*_LM1B_TRAIN, _LM1B_TEST),
        )
    ],
    "en-de": [
        Archive(
            "https://data.statmt.org/wmt18/translation-task/training-parallel-nc-v13.tgz",
            113157482,
            "17992b7e919cfb754c60f4e754148bc23b80706ad0ed7b34150831a554b40c91",
            ("news-commentary-v13.de-en.??",),
        ),
        Archive(
            "https://data.statmt.org/wmt19/translation-task/dev.tgz",
            38654961,
            "7a7deccf82ebb05ba508dba5eb21356492224e8f630ec4f992132b029b4b25e7",
            (f"{_WMT_TEST}.en", f"{_WMT_TEST}.de"),
        ),
        Archive(
            "https://www.statmt.org/wmt13/training-parallel-commoncrawl.tgz",
            918311367,
            "c7a74e2ea01ac6c920123108627e35278d4ccb5701e15428ffa34de86fa3a9e5",
            ("commoncrawl.de-en.??",),
        ),
        Archive(
            "https://www.statmt.org/wmt13/training-parallel-europarl-v7.tgz",
            657632379,
            "0224c7c710c8a063dfd893b0cc0830202d61f4c75c17eb8e31836103d27d96e7",
            ("europarl-v7.de-en.??",),
        ),
    ],
}
_SHARE = 0.05  # of the training text, for each split that has no files of its own


@dataclass(frozen=True)
class Corpus:
    """For each split, groups of line-aligned files. None stands for a split of the `treebank` package."""

    files: Mapping[str, Sequence[tuple[Path, ...]] | None]
    holdout: float | None
    limit: int | None  # the most examples that are read for each split

    def fingerprint(self, *settings: object) -> str:
        paths = [path for groups in self.files.values() for group in groups or () for path in group]
        return fingerprint(
            paths, paths or importlib.metadata.version("treebank"), self.holdout, self.limit, settings
        )

    def examples(self) -> Iterator[tuple[str, Example]]:
        """Each example with its split. A hash of the sentence picks it, so that repeats stay together."""
        own = {split for split, groups in self.files.items() if groups is None or groups}
        own -= {"val"} if self.holdout else set()
        test_end = 0 if "test" in own else _SHARE
        val_end = test_end + (0 if "val" in own else self.holdout or _SHARE)
        for example in islice(self._read("train"), self.limit):
            place = zlib.crc32(example[0].encode()) / 2**32
            yield "test" if place < test_end else "val" if place < val_end else "train", example
        for split in sorted(own - {"train"}):
            for example in islice(self._read(split), self.limit):
                yield split, example

    def _read(self, split: str) -> Iterator[Example]:
        groups = self.files[split]
        if groups is None:
            text = _treebank().penn["valid" if split == "val" else split]
            yield from ((line.strip(),) for line in text.split("\n") if line.strip())
        for group in groups or ():
            # In pairs only a line feed ends a line: WMT's stray carriage returns would misalign them.
            newline = "\n" if len(group) == 2 else None
            for lines in zip_longest(*(_lines(path, newline) for path in group)):
                if None not in lines:
                    if all(lines):
                        yield lines
                elif any(lines):
                    raise UsageError(
                        f"{' and '.join(map(str, group))} differ in length: align them line by line"
                    )


def find_corpus(name: str, folder: Path | None, *, whole: bool, holdout: float | None) -> Corpus:
    """Unless `whole`, only the first part of a large corpus is fetched and read."""
    limit = None if whole else 100_000
    if name == "ptb" and folder is None:
        _treebank()
        return Corpus({"train": None, "val": None, "test": None}, holdout, limit)
    archives = ARCHIVES.get(name, [])
    files = data_files(folder, archives if whole else archives[:2])
    splits = _paired_files(files) if name == "en-de" else _plain_files(files)
    if not splits["train"]:
        expected = {
            "ptb": "ptb.train.txt, ptb.valid.txt and ptb.test.txt",
            "lm1b": "the news.en-* shards, or *.txt files with a sentence a line",
            "en-de": "en.txt and de.txt, or NAME.en and NAME.de",
        }
        raise UsageError(f"{folder} holds no text for {name}: it needs {expected[name]} (plain or .gz)")
    return Corpus(splits, holdout, limit)


def _treebank() -> ModuleType:
    with warnings.catch_warnings(action="ignore"):  # its text has escapes that Python warns of when compiling
        return import_extra("treebank", "data", "Penn Treebank")


def _plain_files(files: Sequence[Path]) -> dict[str, list[tuple[Path, ...]]]:
    files = [path for path in files if not path.name.startswith("ptb.char.")]  # the same text, spelt out
    test = matching(files, _LM1B_TEST) or matching(files, "test.txt", "*.test.txt")
    val = matching(files, "valid.txt", "*.valid.txt")
    train = matching(files, *_LM1B_TRAIN) or matching(files, "train.txt", "*.train.txt")
    train = train or [path for path in matching(files, "*.txt") if path not in test + val]
    splits = {"train": train, "val": val, "test": test}
    return {split: [(path,) for path in paths] for split, paths in splits.items()}


def _paired_files(files: Sequence[Path]) -> dict[str, list[tuple[Path, ...]]]:
    splits: dict[str, list[tuple[Path, ...]]] = {"train": [], "val": [], "test": []}
    for english in matching(files, "en.txt", "*.en"):
        name = plain_name(english)
        stem = name.removesuffix(".en")
        partner = "de.txt" if name == "en.txt" else f"{stem}.de"
        german = [path for path in matching(files, partner) if path.parent == english.parent]
        if german and (stem == _WMT_TEST or not stem.startswith("news") or "commentary" in stem):
            split = {_WMT_TEST: "test", "test": "test", "valid": "val"}.get(stem, "train")
            splits[split].append((english, german[0]))
    return splits


def _lines(path: Path, newline: str | None) -> Iterator[str]:
    opener = gzip.open if path.suffix.lower() == ".gz" else open
    try:
        with opener(path, "rt", encoding="utf-8-sig", newline=newline) as file:
            for line in file:
                yield unicodedata.normalize("NFC", line.strip())
    except (OSError, EOFError, UnicodeError, zlib.error) as error:
        raise UsageError(f"cannot read {path} as UTF-8 text ({error}): replace or convert it") from error
