"""The command line that the accuracy benchmarks of series share."""

import argparse


def parse_options(description: str | None) -> argparse.Namespace:
    parser = argparse.ArgumentParser(description=description)
    parser.add_argument("--seeds", type=int, default=3)
    parser.add_argument("--jobs", type=int, default=1)
    parser.add_argument("--device", default="cpu", help="where the digit models are fitted and sampled")
    return parser.parse_args()
