"""Turns a corpus into token numbers: common words whole, and all others a character at a time."""

from array import array
from collections import Counter
from itertools import islice

import numpy as np

from foretune.errors import UsageError
from foretune.tasks.cache import Arrays, cached_arrays
from foretune.tasks.corpora import Corpus

END, SEPARATOR, UNKNOWN = range(3)  # of a sentence; the paper's "#"; a rare character
_CHARACTERS = 125
_COUNTED = 500_000  # the examples that the vocabulary is drawn from


def encode(corpus: Corpus, words: int, context: int) -> Arrays:
    """The tokens of "train", "val" and "test", and the size of the "vocabulary".

    Running text is one long array. Pairs are rows of `input # output` padded with END, `context + 1` long.
    """
    name = f"tokens-1-{corpus.fingerprint(words, context)}"
    return cached_arrays(name, lambda: _encode(corpus, words, context))


class _Vocabulary(dict[str, list[int]]):
    """The tokens of each word, drawn from the training text alone."""

    def __init__(self, corpus: Corpus, words: int) -> None:
        counts: Counter[str] = Counter()
        for split, example in islice(corpus.examples(), _COUNTED):
            if split == "train":
                counts.update(" ".join(example).split())
        common = [word for word, count in counts.most_common(words) if count > 1]
        letters: Counter[str] = Counter()
        for word, count in counts.items():
            for letter in word + " ":
                letters[letter] += count
        self._letters = {
            letter: n for n, (letter, _) in enumerate(letters.most_common(_CHARACTERS), UNKNOWN + 1)
        }
        first_word = UNKNOWN + 1 + len(self._letters)
        super().__init__({word: [number] for number, word in enumerate(common, first_word)})
        self.size = first_word + len(common)

    def __missing__(self, word: str) -> list[int]:
        spelling = [self._letters.get(letter, UNKNOWN) for letter in word + " "]
        if len(self) < _COUNTED:
            self[word] = spelling
        return spelling

    def tokens(self, text: str) -> list[int]:
        return [token for word in text.split() for token in self[word]]


def _encode(corpus: Corpus, words: int, context: int) -> Arrays:
    vocabulary, paired = _Vocabulary(corpus, words), False
    splits = {split: array("H") for split in ("train", "val", "test")}
    for split, example in corpus.examples():
        tokens = vocabulary.tokens(example[0])
        if paired := len(example) == 2:
            # A long pair keeps the start of each side. Cut short, it fills its row and has no END.
            output = vocabulary.tokens(example[1])
            tokens = [*tokens[: max(context // 2, context - 1 - len(output))], SEPARATOR, *output][
                : context + 1
            ]
            splits[split].extend(tokens + [END] * (context + 1 - len(tokens)))
        else:
            splits[split].extend([*tokens, END])
    for split, stream in splits.items():
        if len(stream) <= context:
            raise UsageError(
                f"the text is too short: its {split} split has {len(stream)} tokens. Give more lines"
            )
    shape = (-1, context + 1) if paired else (-1,)
    arrays = {split: np.frombuffer(stream, np.uint16).reshape(shape) for split, stream in splits.items()}
    return {**arrays, "vocabulary": np.array(vocabulary.size)}
