"""What joins a run to its study, and to the same run in other processes."""
