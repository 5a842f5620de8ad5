"""Runs a study's trials on every rank of a data-parallel job, one trial at a time."""

import itertools
import json
import os
from collections.abc import Callable
from typing import Any

from foretune.errors import UsageError
from foretune.links import ranks
from foretune.messages import log
from foretune.records.trial import Config
from foretune.run import Run
from foretune.space import pack, unpack
from foretune.study import Study

_FIRST_TRIAL = "FORETUNE_FIRST_TRIAL"
_FAILING_SECONDS = 30  # how long a rank whose trial failed waits for the others to leave it too
_CALLS = itertools.count()


def optimize_on_ranks(study: Study, function: Callable[[Run], Any], **options: Any) -> Config | None:
    """`study.optimize(function, **options)` for a script that every rank runs. Returns the best config.

    Rank 0 keeps the study, and every rank calls `function` with the same trial. The ranks may come from
    `torchrun`, from a process group that you have started, or from Lightning's "ddp" inside `function`.
    """
    if options.get("workers", 1) != 1 or options.get("trial_seconds") is not None:
        raise UsageError("the ranks run each trial in their own processes: drop workers= and trial_seconds=")
    job = _Job(next(_CALLS), function)
    handed = json.loads(os.environ.get(_FIRST_TRIAL, "null"))
    if job.stream is None and handed and int(os.environ.get("LOCAL_RANK", 0)):
        # Lightning has started this script again during a trial, and rank 0 waits for it in there.
        return job.follow(study, handed["trial"]) if handed["call"] == job.call else _best_config(study)
    if job.stream is not None and job.stream.rank:
        return job.follow(study, job.exchange(None))
    try:
        study.optimize(job.lead, **options)
    except BaseException as error:
        job.exchange({"error": f"{type(error).__name__}: {error}"})
        raise
    finally:
        os.environ.pop(_FIRST_TRIAL, None)
    best = _best_config(study)
    job.exchange({"best": pack(best)})
    return best


def _best_config(study: Study) -> Config | None:
    return trial.config if (trial := study.best) else None


class _Job:
    def __init__(self, call: int, function: Callable[[Run], Any]) -> None:
        self.call, self._function, self._name = call, function, f"search {call}"
        self._trials = itertools.count()
        self.stream = ranks.of_group(self._name)
        launched = {"RANK", "WORLD_SIZE", "MASTER_ADDR", "MASTER_PORT"} <= os.environ.keys()
        if self.stream is None and launched and int(os.environ["WORLD_SIZE"]) > 1:
            from torch.distributed import rendezvous  # the function will start its group on the same store

            store, rank, size = next(rendezvous("env://"))
            self.stream = ranks.Ranks(store, rank, size, self._name)

    def exchange(self, message: Any) -> Any:
        return self.stream and self.stream.decide("trial", 0, lambda: message, wait=True)

    def lead(self, run: Run) -> Any:
        trial = {"config": pack(run.config), "seed": run.seed, "number": run.number}
        trial["folder"] = str(run.link.folder())
        if self.stream is None:
            os.environ[_FIRST_TRIAL] = json.dumps({"call": self.call, "trial": trial})
        self.exchange(trial)
        return self._call(run)

    def follow(self, study: Study, trial: dict[str, Any]) -> Config | None:
        while "best" not in trial:
            if "error" in trial:
                raise UsageError(f"the search has ended on rank 0, with {trial['error']}")
            options: dict[str, Any] = {
                "live": study.space.live,
                "ranges": study.space.ranges,
                "steps": study.steps,
                "schedule": study.schedule,
            }
            run = Run(unpack(trial.pop("config")), **trial, **options)
            try:
                self._call(run)
            except Exception as error:
                if self.stream is None:
                    raise
                log.warning(f"trial {run.number} failed on rank {self.stream.rank}: {error!r}")
            finally:
                run.release()
            if (trial := self.exchange(None)) is None:
                raise UsageError(
                    "the function has ended its process group: leave that to the end of the script"
                )
        return unpack(trial["best"])

    def _call(self, run: Run) -> Any:
        # By name: after a trial that failed before some ranks had opened theirs, no order would pair them.
        name = f"{self._name}, trial {next(self._trials)}"
        run.peers.distributed, run.peers.ranks = True, self.stream and self.stream.side_stream(name)
        try:
            result = self._function(run)
        except Exception as error:
            if run.peers.ranks:
                run.peers.ranks.abandon(error)
            if (stream := self._joined()) and not stream.meet(_FAILING_SECONDS):
                log.error(f"trial {run.number} failed on rank {stream.rank}", exc_info=error)
                # The others wait in a collective that will never come, and only the launcher can end them.
                raise SystemExit(
                    f"trial {run.number} failed on some ranks only: start the job again"
                ) from error
            raise
        if stream := self._joined():
            stream.arrive()
        return result

    def _joined(self) -> ranks.Ranks | None:
        """The function may have started the process group."""
        self.stream = self.stream or ranks.of_group(self._name)
        return self.stream
