import ast
import subprocess
import sys
from pathlib import Path

import foretune

ROOT = Path(foretune.__file__).parent
ROWS = [
    {"errors", "messages"},
    {"space"},
    {"records"},
    {"samplers", "stoppers", "schedules", "store", "executors", "links", "logs", "plots"},
    {"forecasting"},
    {"control", "guided"},
    {"study", "run", "views"},
    {"tasks", "integrations", "learning", "steering", "tuning"},
    {"dashboard"},
    {"cli"},
    {"__init__", "__main__"},
]
ROW = {name: number for number, row in enumerate(ROWS) for name in row}


def imported_parts(path):
    for node in ast.walk(ast.parse(path.read_text(encoding="utf-8"))):
        if isinstance(node, ast.Import):
            names = [alias.name for alias in node.names]
        elif isinstance(node, ast.ImportFrom):
            assert not node.level, f"{path} has a relative import"
            names = [f"{node.module}.{alias.name}" for alias in node.names]
        else:
            continue
        yield from (name.split(".")[1] for name in names if name.startswith("foretune."))


def test_no_module_imports_from_a_higher_row():
    upward = [
        (str(path.relative_to(ROOT)), part)
        for path in ROOT.rglob("*.py")
        for part in imported_parts(path)
        if part != "__version__" and ROW[part] > ROW[path.relative_to(ROOT).parts[0].removesuffix(".py")]
    ]
    assert upward == []


def test_every_public_name_loads():
    assert [name for name in foretune.__all__ if getattr(foretune, name) is None] == []


def test_search_the_store_and_logs_never_load_torch(tmp_path):
    (tmp_path / "log.csv").write_text("step,loss\n1,2\n")
    program = """
import sys, foretune as ft, foretune.cli.app
space = {"x": ft.Float(0, 1), "y": ft.Float(0, 1)}
for sampler in ("auto", "tpe", "gp", "cmaes"):
    study = ft.Study(space, store="runs.db", name=sampler, sampler=sampler)
    study.optimize(lambda run: run.config["x"], trials=14)
ft.read_log("log.csv")
print("torch" in sys.modules)
"""
    done = subprocess.run([sys.executable, "-c", program], cwd=tmp_path, capture_output=True, text=True)
    assert done.stdout.strip() == "False", done.stderr
