"""A study or a folder of logs as people look at it: figures, a table, what-ifs and a report."""
