"""Keeps one stream of a program's output in a file of bounded size, and cuts it into whole lines."""

import re
from collections.abc import Collection
from pathlib import Path

from foretune.logs.printed import plain_lines
from foretune.messages import log

HEAD_BYTES = 32 * 2**20
TAIL_BYTES = 2**20
_LONGEST_LINE = 2**20


class Capture:
    """The file gets the start of the stream as it comes and, past `HEAD_BYTES`, only its end."""

    def __init__(self, path: Path, secrets: Collection[str]) -> None:
        self.path = path
        self.waiting = bytearray()
        self._secrets = [secret.encode(errors="surrogateescape") for secret in secrets]
        self._file = path.open("ab", buffering=0)  # a retry adds to what the first attempt wrote
        self._size = 0
        self._tail = bytearray()

    def take(self, *, ended: bool = False) -> bytes:
        """The lines in `waiting` that are whole. A line with no end is broken off now and then."""
        waiting = self.waiting
        end = len(waiting) if ended else max(waiting.rfind(b"\n"), waiting.rfind(b"\r")) + 1
        if is_broken_off := len(waiting) - end > 2 * _LONGEST_LINE:
            end = len(waiting) - _LONGEST_LINE // 16
        if not end:
            return b""
        lines = bytes(waiting[:end])
        for secret in self._secrets:  # before the cut, which may fall inside one
            waiting = waiting.replace(secret, b"*" * len(secret))
        self._keep(waiting[:end])
        self.waiting = (waiting if is_broken_off else self.waiting)[end:]  # stars could spoil a metric
        return lines

    def _keep(self, data: bytearray) -> None:
        if (room := HEAD_BYTES - self._size) > 0:
            self._file.write(data[:room])
        before, self._size = self._size, self._size + len(data)
        self._tail += data[-TAIL_BYTES:]
        del self._tail[:-TAIL_BYTES]
        if before <= HEAD_BYTES + TAIL_BYTES < self._size:
            log.warning(
                f"the program prints a great deal: {self.path} keeps the first {HEAD_BYTES >> 20} MB and "
                f"the last {TAIL_BYTES >> 20} MB; metrics are still read from all of it"
            )

    def close(self) -> None:
        with self._file:
            self.take(ended=True)
            if (beyond := self._size - HEAD_BYTES) > TAIL_BYTES:
                self._file.write(f"\n[foretune left out {beyond - TAIL_BYTES:,} bytes]\n".encode())
            if beyond > 0:
                self._file.write(self._tail[-beyond:])

    def last_lines(self, count: int) -> list[str]:
        lines = (
            re.sub(r"[\x00-\x1f\x7f-\x9f]", " ", line) for line in plain_lines(bytes(self._tail[-8192:]))
        )
        return [line.rstrip()[-300:] for line in lines if line.strip()][-count:]
