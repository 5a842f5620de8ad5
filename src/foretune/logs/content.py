"""The bytes of a log: held in memory if few, else left on disk for Polars to map."""

from dataclasses import dataclass
from io import BufferedReader, BytesIO
from pathlib import Path

import numpy as np

from foretune.errors import UsageError

MAX_BYTES = 512 * 2**20
_END_BYTES = 2**20
_HELD_BYTES = 2**22


def check_bytes(size: int) -> None:
    if size > MAX_BYTES:
        raise UsageError(
            f"it is larger than the limit of {MAX_BYTES // 2**20} MB: keep fewer rows or columns"
        )


@dataclass(frozen=True)
class Content:
    source: Path | bytes
    size: int
    head: bytes
    tail: bytes

    @classmethod
    def of(cls, path: Path) -> "Content":
        check_bytes(size := path.stat().st_size)
        with path.open("rb") as file:
            if size <= _HELD_BYTES:
                # A pipe reports no size, so stop it just past the limit.
                return cls.of_bytes(file.read() if size else file.read(MAX_BYTES + 1))
            head = file.read(_END_BYTES)
            file.seek(size - _END_BYTES)
            return cls(path.resolve(), size, head, file.read(_END_BYTES))

    @classmethod
    def of_bytes(cls, data: bytes) -> "Content":
        check_bytes(len(data))
        return cls(data, len(data), data[:_END_BYTES], data[-_END_BYTES:])

    def open(self) -> BytesIO | BufferedReader:
        return BytesIO(self.source) if isinstance(self.source, bytes) else self.source.open("rb")

    def read(self) -> bytes:
        return self.source if isinstance(self.source, bytes) else self.source.read_bytes()

    def count(self, character: str) -> int:
        with self.open() as stream:
            blocks = iter(lambda: stream.read(2**18), b"")
            return sum(int(np.count_nonzero(np.frombuffer(b, np.uint8) == ord(character))) for b in blocks)

    def without_last_line(self) -> "Content":
        with self.open() as stream:
            return Content.of_bytes(stream.read(self.size - len(self.tail) + self.tail.rfind(b"\n") + 1))

    def has_changed(self) -> bool:
        return isinstance(self.source, Path) and self.source.stat().st_size != self.size
