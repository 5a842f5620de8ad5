"""Training logs as other tools write them, read into curves. Polars loads on first use, PyTorch never."""

from foretune.logs.reading import Log, open_log, open_logs, read_log, read_logs

__all__ = ["Log", "open_log", "open_logs", "read_log", "read_logs"]
