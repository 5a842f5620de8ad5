"""Executors run jobs outside this process. They know nothing of trials."""

from foretune.executors.kinds import Processes, Ray, Workers, workers_from

__all__ = ["Processes", "Ray", "Workers", "workers_from"]
