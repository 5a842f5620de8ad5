"""Every module of the benchmarks and of the pre-training imports, and each command answers `--help`."""

import importlib
import re
import sys

import pytest

from benchmarks import harness

PATHS = sorted(path for top in ("benchmarks", "pretraining") for path in (harness.ROOT / top).rglob("*.py"))
SOURCES = {
    ".".join(path.relative_to(harness.ROOT).with_suffix("").parts): path.read_text(encoding="utf-8")
    for path in PATHS
    if path.stem != "__init__"
}
COMMANDS = {name.removesuffix(".__main__") for name, text in SOURCES.items() if '"__main__":' in text}
PEERS = {"rustuna"}  # imported at the top of a module, and not in the `test` extra


@pytest.mark.parametrize("name", SOURCES)
def test_a_module_imports_and_its_command_only_prints_help(name, monkeypatch, capsys):
    try:
        module = importlib.import_module(name)
    except ModuleNotFoundError as error:
        if error.name not in PEERS:
            raise
        pytest.skip(f"{error.name} is in the `benchmarks` extra")
    if name.removesuffix(".__main__") in COMMANDS:
        assert re.search(r"parse_args\(|wrapped_command\(", SOURCES[name]), "--help would start it"
        monkeypatch.setattr(sys, "argv", [name, "--help"])
        with pytest.raises(SystemExit, match=r"^0$"):
            module.main()
        assert f"python -m {name.removesuffix('.__main__')}" in " ".join(capsys.readouterr().out.split())


def test_the_docs_name_every_command_and_no_other():
    texts = [path.read_text(encoding="utf-8") for path in (harness.ROOT / "docs").glob("*.md")]
    texts.append((harness.ROOT / ".ci/run").read_text())
    assert set(re.findall(r"python -m ((?:benchmarks|pretraining)[\w.]*\w)", "\n".join(texts))) == COMMANDS
