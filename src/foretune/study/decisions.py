"""Asks a stopper for its decision on a run, and turns decisions into events."""

import math
from typing import Any

from foretune.errors import UsageError
from foretune.messages import log
from foretune.records.trial import Decision, Search, Trial
from foretune.store.ledger import Event


class StopperError(Exception):
    """A stopper raised. That is no reason to lose a run, so the study goes on without its advice."""


def asked(stopper: Any, method: str, *arguments: Any) -> Any:
    try:
        return getattr(stopper, method)(*arguments)
    except Exception as error:
        complaint = f"{type(stopper).__name__}.{method} failed with {type(error).__name__}: {error}"
        log.warning(f"{complaint}; going on without it", exc_info=True)
        raise StopperError(complaint) from error


def opinion(stopper: Any, trial: Trial, search: Search) -> Decision | None:
    if not hasattr(stopper, "decide"):
        reason = asked(stopper, "reason_to_stop", trial, search)
        return Decision("stop", reason) if reason else None
    decision = asked(stopper, "decide", trial, search)
    if decision is not None and not (
        isinstance(decision, Decision) and decision.action in ("stop", "pause", "go on") and decision.reason
    ):
        raise UsageError(
            f"{type(stopper).__name__}.decide returned {decision!r}; "
            "return None, or a Decision with the action 'stop', 'pause' or 'go on' and a reason"
        )
    return decision


def decision_event(trial: Trial, decision: Decision, step: float) -> Event:
    event = {
        "kind": "decision",
        "trial": trial.number,
        "row": len(trial.decisions),
        "step": step,
        "action": decision.action,
        "reason": decision.reason,
    }
    numbers = {"forecast": decision.forecast, "spread": decision.spread}
    return event | {name: float(number) for name, number in numbers.items() if number is not None}


def judged_after(trial: Trial) -> float:
    """A thawed run is left alone until it is past where it was set aside, so each thaw gains ground."""
    return next((one.step or 0 for one in reversed(trial.decisions) if one.action == "thaw"), -math.inf)
