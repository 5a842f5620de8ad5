"""Black-box search beside other tuners."""
