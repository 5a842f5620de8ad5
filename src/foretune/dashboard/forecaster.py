"""Forecasts in a process of their own, so that neither loading PyTorch nor using it holds up the page."""

import hashlib
import os
import pickle
import subprocess
import sys
import threading
import time
from collections import OrderedDict
from contextlib import suppress
from typing import TYPE_CHECKING, Any

from foretune.errors import UsageError

if TYPE_CHECKING:
    from foretune.views.outlooks import Answer, Query

_KEPT = 256


class Forecaster:
    """`outlooks.answer`, with the latest answers kept. The process ends when its input does."""

    def __init__(self) -> None:
        self.seconds = 0.0  # of the processor, spent on answers
        self.is_ready = False
        self._process: subprocess.Popen[bytes] | None = None
        self._kept: OrderedDict[bytes, Answer | str] = OrderedDict()
        self._turn = threading.Lock()

    def start(self) -> None:
        self._turn.acquire()
        self._launch()
        threading.Thread(target=self._greet, daemon=True).start()

    def _launch(self) -> None:
        self._process = subprocess.Popen(
            [sys.executable, "-P", "-m", __name__],
            stdin=subprocess.PIPE,
            stdout=subprocess.PIPE,
            env=os.environ | {"OMP_NUM_THREADS": "1"},
            start_new_session=True,  # Ctrl-C is for the server, which then ends this
        )

    def _greet(self) -> None:
        try:
            with suppress(UsageError):
                self._exchange(pickle.dumps(None))
        finally:
            self._turn.release()

    def __call__(self, query: "Query") -> "Answer":
        message = pickle.dumps(query)
        if (answer := self._kept.get(key := hashlib.sha1(message).digest())) is None:
            with self._turn:
                if self._process is None:
                    self._launch()
                answer = self._kept[key] = self._exchange(message)
                if len(self._kept) > _KEPT:
                    self._kept.popitem(last=False)
        if isinstance(answer, str):
            raise UsageError(answer)
        return answer

    def _exchange(self, message: bytes) -> Any:
        try:
            if (process := self._process) is None or process.stdin is None or process.stdout is None:
                raise EOFError
            process.stdin.write(message)
            process.stdin.flush()
            answer, seconds = pickle.load(process.stdout)
        except (OSError, EOFError, ValueError, pickle.UnpicklingError):
            self.close()
            raise UsageError("the forecaster's process has ended; ask again to start another") from None
        self.is_ready = True
        self.seconds += seconds
        return answer

    def close(self) -> None:
        process, self._process, self.is_ready = self._process, None, False
        if process is not None:
            process.kill()
            with suppress(OSError), process:
                pass  # leaving the block closes the pipes, and waits


def _work() -> None:
    import gc

    gc.disable()
    replies, sys.stdout = sys.stdout.buffer, sys.stderr
    from foretune.records.curve import Curve
    from foretune.views.outlooks import Query, answer

    answer(Query(Curve([1, 2, 3], {"loss": [3, 2, 1.5]}), "loss", False, []))  # the first is the slowest
    gc.freeze()
    gc.enable()
    with suppress(EOFError, BrokenPipeError):
        while True:
            query, began = pickle.load(sys.stdin.buffer), time.process_time()
            try:
                result = query and answer(query)
            except UsageError as error:
                result = str(error)
            except Exception as error:  # one odd curve must not cost the others a new process
                result = f"the forecast failed with {type(error).__name__}: {error}"
            replies.write(pickle.dumps((result, time.process_time() - began)))
            replies.flush()
    os._exit(0)  # with nobody left to read, Python's last flush would complain


if __name__ == "__main__":
    _work()
