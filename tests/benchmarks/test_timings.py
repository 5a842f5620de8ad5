import ast
import re

from typer.main import get_command

import foretune as ft
from benchmarks.harness import ROOT
from benchmarks.timings import records
from benchmarks.timings.__main__ import AREAS, lines
from benchmarks.timings.measuring import measure
from foretune.cli.app import app

# Ray is timed by benchmarks.workers. A protocol's method is timed in each class that has it.
ELSEWHERE = {"Ray", "Sampler.propose", "Stopper.reason_to_stop", "Schedule.plan", "Forecaster.sample"}


def test_every_command_and_public_name_is_timed():
    sources = [ast.parse((ROOT / area.__file__).read_text()) for area in AREAS.values()]
    docstrings = {ast.get_docstring(source) for source in sources}
    texts = {node.value for source in sources for node in ast.walk(source) if isinstance(node, ast.Constant)}
    timed = {name for text in texts - docstrings for name in re.findall(r"`([^`]+)`", str(text))}

    page = (ROOT / "docs/api.md").read_text()  # tests/test_docs.py checks that it lacks nothing
    public = {f"foretune {name}" for name in get_command(app).commands} | set(ft._HOMES)
    public |= {f"{module}.{name}" for module in ft._MODULES for name in getattr(ft, module).__all__}
    public |= set(re.findall(r"`([A-Z]\w+\.\w+)[`(]", page))
    public |= set(re.findall(r"`foretune\.integrations\.\w+\.(\w+)\(", page))
    assert {"Study.best", "import_study", "foretune tune", "samplers.TPE"} < public
    assert public - timed == ELSEWHERE


def test_a_case_gives_a_line_for_each_timing_with_its_yardstick():
    result = measure(records.many_logs, 2, "cpu")
    table = lines(records.many_logs, [result, result, None])
    assert [line[0] for line in table] == list(result)
    assert re.fullmatch(r"Polars: [\d.]+x", table[0][5])
