"""Fits a line by gradient descent and prints its progress. It knows nothing of foretune."""

import argparse
import random

parser = argparse.ArgumentParser()
parser.add_argument("--lr", type=float, default=0.01)
parser.add_argument("--optimizer", choices=["plain", "momentum"], default="plain")
parser.add_argument("--momentum", type=float, default=0.0)
parser.add_argument("--seed", type=int, default=0)
options = parser.parse_args()

random.seed(options.seed)
slope = velocity = 0.0
for epoch in range(1, 21):
    for _ in range(50):
        x = random.gauss(0, 1)
        gradient = 2 * x * (slope * x - 3 * x - random.gauss(0, 0.5))
        velocity = options.momentum * velocity + gradient
        slope -= options.lr * velocity
    print(f"epoch={epoch} val_loss={0.25 + (slope - 3) * (slope - 3):.5f}")
