"""Executors run jobs outside this process. They know nothing of trials."""
