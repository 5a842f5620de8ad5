"""What every benchmark needs: its options, resumable runs, and writing figures into the docs."""

import argparse
import fcntl
import json
import multiprocessing
import os
import platform
import re
from collections.abc import Callable, Iterable, Sequence
from concurrent.futures import ProcessPoolExecutor, as_completed
from pathlib import Path
from typing import Any

ROOT = Path(__file__).resolve().parent.parent
WORK = ROOT / "work"
PAGE = ROOT / "docs" / "benchmarks.md"
IMAGES = ROOT / "docs" / "images"


def parser(docstring: str) -> argparse.ArgumentParser:
    """Every command parses its arguments, or else `--help` would start it and rewrite its table."""
    return argparse.ArgumentParser(
        description=docstring, formatter_class=argparse.RawDescriptionHelpFormatter
    )


def wrapped_command(docstring: str) -> list[str]:
    """The arguments of a command that only runs another one."""
    wrapper = parser(docstring)
    wrapper.add_argument("command", nargs=argparse.PARSER, help="a program and its arguments")
    return wrapper.parse_args().command


def load_results(cache: Path) -> dict[tuple, Any]:
    """The results in a cache file, by their arguments."""
    lines = cache.read_text().splitlines() if cache.exists() else []
    return {tuple(entry["arguments"]): entry["result"] for entry in map(json.loads, lines)}


def run_cached(function: Callable, cases: Iterable[tuple], cache: Path, jobs: int = 1) -> dict[tuple, Any]:
    """`function(*case)` for each case, a tuple of JSON scalars. Each result goes to `cache` as it arrives.

    A result is found by its arguments alone, so delete the file after a change to what it measures.
    """
    cases = list(cases)
    results = load_results(cache)
    missing = [case for case in cases if case not in results]
    cache.parent.mkdir(parents=True, exist_ok=True)

    def keep(case: tuple, result: Any) -> None:
        results[case] = result
        with cache.open("a") as file:
            file.write(json.dumps({"arguments": case, "result": result}) + "\n")

    if jobs == 1:
        for case in missing:
            keep(case, function(*case))
    else:
        with ProcessPoolExecutor(jobs, multiprocessing.get_context("spawn")) as pool:
            futures = {pool.submit(function, *case): case for case in missing}
            for future in as_completed(futures):
                keep(futures[future], future.result())
    return {case: results[case] for case in cases}


def machine() -> str:
    info = Path("/proc/cpuinfo")
    model = re.search(r"model name\s*: (.*)", info.read_text()) if info.exists() else None
    processor = model[1] if model else platform.machine()
    return f"{processor}, {os.cpu_count()} cores, Python {platform.python_version()}"


def table(header: Sequence[str], rows: Iterable[Sequence[Any]]) -> str:
    lines = [header, ["---"] * len(header), *rows]
    return "\n".join("| " + " | ".join(map(str, line)) + " |" for line in lines)


def write_section(name: str, text: str, *, only_print: bool = False) -> None:
    """Print `text`, and put it in docs/benchmarks.md between `<!-- name -->` and `<!-- /name -->`."""
    print(text)
    if only_print:
        return
    start, end = f"<!-- {name} -->", f"<!-- /{name} -->"
    with PAGE.open("r+", encoding="utf-8") as file:
        fcntl.flock(file, fcntl.LOCK_EX)  # Two benchmarks may end at once. Closing the file unlocks it.
        page = file.read()
        if page.count(start) != 1 or page.count(end) != 1:
            raise ValueError(f"{PAGE} needs exactly one {start} ... {end} section")
        file.seek(0)
        file.write(f"{page.partition(start)[0]}{start}\n{text}\n{end}{page.partition(end)[2]}")
        file.truncate()
