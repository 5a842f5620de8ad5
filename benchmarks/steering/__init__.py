"""`ft.steer` against the schedules that need no tuning, and its overhead."""
