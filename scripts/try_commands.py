"""Runs the installed commands in the current folder, as a new user would. Part of scripts/check-install."""

import json
import math
import re
import socket
import subprocess
import sys
import time
from importlib.metadata import version
from pathlib import Path
from urllib.error import URLError
from urllib.parse import urljoin
from urllib.request import ProxyHandler, build_opener

import foretune

COMMAND = str(Path(sys.executable).with_name("foretune"))
STEERED = """
import torch, foretune as ft
model = torch.nn.Linear(4, 1)
optimizer = torch.optim.AdamW(model.parameters())
run = ft.steer(optimizer, steps=100)
while run.step < 100:
    model(torch.randn(8, 4)).square().mean().backward()
    optimizer.step()
    optimizer.zero_grad()
assert len(run.decisions) > 5 and not run.errors, (run.decisions, run.errors)
"""


def output_of(*arguments: str) -> str:
    print("foretune", *arguments, flush=True)
    return subprocess.run([COMMAND, *arguments], check=True, stdout=subprocess.PIPE, text=True).stdout


def try_forecast(*arguments: str) -> None:
    (forecast,) = json.loads(output_of("forecast", *arguments, "--json"))["forecasts"]
    assert math.isfinite(forecast["final"]["median"]), forecast


def try_dashboard(store: str) -> None:
    with socket.create_server(("127.0.0.1", 0)) as probe:
        port = probe.getsockname()[1]
    address, opener = f"http://127.0.0.1:{port}/", build_opener(ProxyHandler({}))
    print("foretune dashboard", store, flush=True)
    with subprocess.Popen([COMMAND, "dashboard", store, "--port", str(port)]) as server:
        try:
            page, deadline = None, time.monotonic() + 120
            while page is None:
                assert server.poll() is None, "the dashboard has ended"
                assert time.monotonic() < deadline, "the dashboard does not answer"
                try:
                    page = opener.open(address, timeout=60).read().decode()
                except URLError:
                    time.sleep(0.2)
            links = re.findall(r'<(?:script|link)\b[^>]*\b(?:src|href)="(?!data:)([^"]+)"', page)
            assert links, "the page loads no script or style"
            for link in (urljoin(address, link) for link in links):
                assert link.startswith(address), f"{link} needs the network"
                assert opener.open(link, timeout=60).read(), f"{link} is empty"
        finally:
            server.terminate()


def try_core() -> None:
    assert Path(foretune.__file__).is_relative_to(sys.prefix), f"{foretune.__file__} is not the installed one"
    assert output_of("--version").split() == ["foretune", version("foretune")]
    try_forecast("--example", "--plot", "example.png")
    lines = [f"Epoch {epoch}/20 | val loss: {0.5 + 1 / epoch:.4f}\n" for epoch in range(1, 11)]
    Path("train.log").write_text("".join(lines))
    try_forecast("train.log")
    summary = json.loads(output_of("demo", "--runs", "16", "--json"))
    assert all(Path(file).exists() for file in summary["files"].values()), summary["files"]
    print("ft.steer", flush=True)
    subprocess.run([sys.executable, "-c", STEERED], check=True)
    program = "import sys; print('loss =', float(sys.argv[1]) ** 2)"
    search = ["--param", "x=uniform(-1,1)", "--minimize", "loss", "--trials", "3", "--store", "runs.db"]
    output_of("tune", *search, "--", sys.executable, "-c", program, "{x}")


if __name__ == "__main__":
    try_dashboard("runs.db") if sys.argv[1:] == ["dashboard"] else try_core()
