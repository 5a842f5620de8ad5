"""The study: trials of one function over one space, and the loop that runs them."""

from foretune.study.study import Study

__all__ = ["Study"]
