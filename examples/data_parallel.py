"""A study whose every trial trains one model on two processes. Rank 0 decides for both."""

import os
import sys
import tempfile
from pathlib import Path

import torch
from torch import distributed, nn

import foretune as ft


def train(run):
    model = nn.parallel.DistributedDataParallel(nn.Sequential(nn.Linear(8, 32), nn.ReLU(), nn.Linear(32, 1)))
    optimizer = torch.optim.SGD(model.parameters(), momentum=0.9)
    run.bind(optimizer, model)

    def loss(size):
        inputs = torch.randn(size, 8)
        return nn.functional.mse_loss(model(inputs), inputs[:, :1].sin() * inputs[:, 1:2])

    while run.step < run.steps and not run.should_stop:
        optimizer.zero_grad()
        loss(32).backward()
        optimizer.step()
        if run.step % 20 == 0:
            with torch.no_grad():
                run.report(val_loss=loss(512))  # on every rank


def main(rank, meeting_place):
    torch.manual_seed(rank)
    distributed.init_process_group("gloo", meeting_place, rank=rank, world_size=2)
    space = {"lr": ft.Float(1e-3, 0.3, log=True, live=True)}
    study = ft.Study(space, minimize="val_loss", steps=60, store="data_parallel.db", seed=0)
    best = ft.optimize_on_ranks(study, train, trials=3)
    print(f"rank {rank}: {best}")
    distributed.destroy_process_group()


if __name__ == "__main__":  # under torchrun, main's two arguments and these lines are not needed
    os.environ["GLOO_SOCKET_IFNAME"] = "lo0" if sys.platform == "darwin" else "lo"
    with tempfile.TemporaryDirectory() as folder:
        torch.multiprocessing.spawn(main, [Path(folder, "group").as_uri()], nprocs=2)
