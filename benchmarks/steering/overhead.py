"""The time that `ft.steer` adds to a run. It needs a quiet machine.

python -m benchmarks.steering.overhead
"""

from dataclasses import replace

import torch
from torch.nn import functional

from benchmarks import harness
from benchmarks.clocks import cpu_seconds, in_turns
from benchmarks.estimates import bootstrap
from benchmarks.live.tasks import INTERVALS, TASKS
from benchmarks.steering.peers import best_rate
from foretune.steering import steer

UPDATES = {"digits-mlp-sgd": 24_000, "prose-transformer-adamw": 4000}
BLOCK = 10


def row(name: str, steps: int) -> list[str]:
    """A steered and a plain copy take turns on the same batches, so that both meet the same machine."""
    task = replace(TASKS[name], steps=steps)
    (inputs, labels), config = task.data()[0], task.usual | {"lr": best_rate(name)}
    plain_copy, steered_copy = (task.build(config, 0) for _ in range(2))
    blocks = torch.randint(len(inputs), (steps // BLOCK, BLOCK, task.batch))
    plain_blocks, steered_blocks, runs = iter(blocks), iter(blocks), []
    starting = cpu_seconds(lambda: runs.append(steer(steered_copy[1], steps=steps)))
    (run,), scheduler = runs, task.linear_decay(plain_copy[1])

    def update(model: torch.nn.Module, optimizer: torch.optim.Optimizer, rows: torch.Tensor) -> torch.Tensor:
        optimizer.zero_grad()
        loss = functional.cross_entropy(model(inputs[rows]).flatten(0, -2), labels[rows].flatten())
        loss.backward()
        optimizer.step()
        return loss

    def plain_turn() -> None:
        for rows in next(plain_blocks):
            update(*plain_copy, rows)
            scheduler.step()

    def steered_turn() -> None:
        for rows in next(steered_blocks):
            loss = update(*steered_copy, rows)
        if run.step % (steps // INTERVALS) == 0:
            run.report(train_loss=loss)

    plain, steered = in_turns((plain_turn, steered_turn), len(blocks)).T
    added = steered - plain
    added[0] += starting
    share = f"{bootstrap(added / plain.mean()):.1%}"
    return [name, f"{steps:,}", f"{plain.sum():.1f}", f"{added.sum() * 1e3:.0f}", share]


def main() -> None:
    harness.parser(__doc__).parse_args()
    torch.set_num_threads(1)
    torch.set_flush_denormal(True)
    header = ["Task", "Updates", "Plain run, s", "Added by `ft.steer`, ms", "Share (90% interval)"]
    table = harness.table(header, [row(*case) for case in UPDATES.items()])
    harness.write_section("steering-overhead", f"{table}\n\n{harness.machine()}.")


if __name__ == "__main__":
    main()
