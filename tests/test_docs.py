"""The manual is true: its code runs, its links lead somewhere, and its API page agrees with the package."""

import ast
import importlib
import inspect
import math
import os
import pkgutil
import re
import shlex
import shutil
import sys
from pathlib import Path

import pytest
import typer.main

import foretune as ft
from foretune.cli.app import app
from foretune.records import protocols

ROOT = Path(__file__).parent.parent
MANUAL = [ROOT / "README.md", *sorted((ROOT / "docs").glob("*.md"))]
API = (ROOT / "docs/api.md").read_text(encoding="utf-8")
COMMANDS = typer.main.get_command(app).commands
FENCE = re.compile(r"^```(\w*)\n(.*?)^```$", re.MULTILINE | re.DOTALL)

# Code that matches is checked against the real signatures and options, and not run.
NOT_RUN = re.compile(
    r"""ft\.Ray\( | --ray | postgresql://  # These need a cluster or a server.
    | --follow | foretune\ dashboard  # These go on until Ctrl-C.
    | foretune\ demo | foretune\ learn\ (ptb|cifar10)  # These train for a minute or more.
    | run_glue\.py  # This is the reader's own program.
    """,
    re.VERBOSE,
)
# Members that other parts of foretune call. Any other must be on the API page.
PROTOCOL_METHODS = {"plan", "sample", "reason_to_stop", "decide", "thaw", "revise"}
PARAMETER_MEMBERS = {"validate", "size", "at", "decode", "encode", "snap", "check", "low", "high"}
INTERNAL = {
    **dict.fromkeys(["Float", "Int", "Normal", "LogNormal", "Choice"], PARAMETER_MEMBERS),
    "LayerSchedule": {"attach"},
    "Pilot": {"objective", "aimed_at", "limits", "engage"},
    "Policy": {"plain", "base", "spread", "prior", "inputs"},
    "PretrainedForecaster": {"differences"},
    "Ray": {"needs"},
    "Run": {"replan", "note_failure", "ranks", "require_ranks", "listen", "link", "setup"},
    "Study": {"ledger"},
    "TrainingJob": {"made", "started"},
}

each_page = pytest.mark.parametrize("page", MANUAL, ids=lambda page: page.name)


def prose(page):
    return FENCE.sub("", page.read_text(encoding="utf-8"))


def spans(text):
    return re.findall(r"`([^`]+)`", text)


def options_of(command):
    names = (name for one in command.params for name in [*one.opts, *getattr(one, "secondary_opts", ())])
    return {name for name in names if name.startswith("-")}


def masked(text):
    """The words of each line, with numbers blanked: their last digits depend on the processor."""
    return [re.sub(r"[-+]?\d[\d.]*", "0", line).split() for line in text.splitlines()]


def run_python(code, namespace, page, first_line):
    tree = ast.increment_lineno(ast.parse(code), first_line - 1)
    if name := re.match(r"# (\w+\.py)\n", code):  # a later command runs this block as a file
        Path(name[1]).write_text(code, encoding="utf-8")
    if not NOT_RUN.search(code):
        exec(compile(tree, page, "exec"), namespace)
        return
    for call in ast.walk(tree):
        if isinstance(call, ast.Call):
            function = eval(ast.unparse(call.func), namespace)
            inspect.signature(function).bind(*call.args, **{word.arg: word for word in call.keywords})


def run_command(line):
    _, name, *arguments = shlex.split(line, comments=True)
    if NOT_RUN.search(line):
        COMMANDS[name].make_context(name, arguments)
    else:
        assert not app([name, *arguments], standalone_mode=False), line


def run_shell(language, code, capsys):
    lines = code.replace("\\\n", " ").splitlines()
    capsys.readouterr()
    for line in lines:
        if (command := line.removeprefix("$ ")).startswith("foretune "):
            run_command(command)
    if language == "console" and lines[0].startswith("$ foretune") and not NOT_RUN.search(code):
        shown = "\n".join(line for line in lines if not line.startswith(("$ ", "...")))
        printed = masked(capsys.readouterr().out)
        assert [line for line in masked(shown) if line not in printed] == []


@each_page
def test_the_code_of_a_page_runs_in_order(page, tmp_path, monkeypatch, capsys, caplog):
    shutil.copytree(ROOT / "examples", tmp_path / "examples")
    monkeypatch.chdir(tmp_path)
    monkeypatch.setenv("PATH", str(Path(sys.executable).parent), prepend=os.pathsep)
    text, namespace = page.read_text(encoding="utf-8"), {"__name__": "__main__"}
    for block in FENCE.finditer(text):
        language, code = block.groups()
        assert language in ("python", "sh", "console", "toml", "text"), f"what is this?\n{block[0]}"
        if language == "python":
            run_python(code, namespace, page, text.count("\n", 0, block.start(2)) + 1)
        elif language == "toml":
            Path("settings.toml").write_text(code, encoding="utf-8")
            run_command("foretune tune settings.toml --dry-run")
        elif language != "text":
            run_shell(language, code, capsys)
    # A study outlives a function that raises. Only the example of a time limit may lose a trial.
    failures = [line for line in caplog.messages if re.match(r"trial \d+ failed", line)]
    assert failures == [] or page.name == "workers.md"


@each_page
def test_the_names_and_options_in_the_text_exist(page):
    for span in spans(prose(page)):
        for name in re.findall(r"\bft\.(\w+(?:\.\w+)*)", span):
            resolve(f"ft.{name}")
        if span.startswith("foretune ") and not span.startswith("foretune --"):
            _, name, *words = span.partition(" -- ")[0].split()
            assert {word for word in words if word.startswith("-")} <= options_of(COMMANDS[name]), span


@each_page
def test_the_benchmark_and_training_commands_exist(page):
    """They run for minutes and need data, so their options are only looked for in their source."""
    pattern = r"python -m ((?:benchmarks|pretraining)[\w.]*\w)([^`&\n]*)"
    for module, arguments in re.findall(pattern, page.read_text(encoding="utf-8")):
        path = ROOT.joinpath(*module.split("."))
        assert (path / "__main__.py").exists() or path.with_suffix(".py").exists(), module
        source = "".join(file.read_text(encoding="utf-8") for file in (path / "..").resolve().rglob("*.py"))
        for option in re.findall(r" --([\w-]+)", arguments):
            assert re.search(f'"(--)?{option}"', source), (module, option)


def anchors(page):
    found = []
    for heading in re.findall(r"^#+ (.*)", prose(page), re.MULTILINE):
        found.append(re.sub(r"[^\w -]", "", heading.lower()).replace(" ", "-"))
    return found


def links(page):
    found = re.findall(r"\]\(([^)\s]+)\)|src=\"([^\"]+)\"", re.sub(r"`[^`]+`", "", prose(page)))
    for target in (first or second for first, second in found):
        if not target.startswith("https://"):
            path, _, anchor = target.partition("#")
            yield ((page.parent / path).resolve() if path else page.resolve()), anchor


@pytest.mark.parametrize("page", [*MANUAL, ROOT / "CHANGELOG.md"], ids=lambda page: page.name)
def test_links_lead_to_one_place(page):
    broken = [
        f"{path.name}#{anchor}"
        for path, anchor in links(page)
        if not path.exists() or (anchor and anchors(path).count(anchor) != 1)
    ]
    assert broken == []


def test_the_readme_lists_every_page_and_every_picture_is_shown():
    assert {page.resolve() for page in MANUAL[1:]} <= {path for path, _ in links(MANUAL[0])}
    shown = {path for page in MANUAL for path, _ in links(page)}
    assert [path.name for path in (ROOT / "docs/images").iterdir() if path.resolve() not in shown] == []


def test_the_pages_that_the_source_names_exist():
    files = [
        path for folder in ("src", "benchmarks", "pretraining") for path in (ROOT / folder).rglob("*.py")
    ]
    named = {name for path in files for name in re.findall(r"docs/[\w/-]+\.md", path.read_text("utf-8"))}
    assert named
    assert [name for name in named if not (ROOT / name).exists()] == []


def resolve(name):
    """What the API page means by `ft.Study`, `Study.ask` or `foretune.integrations.optuna.import_study`."""
    first, *rest = name.split(".")
    if first == "foretune":
        return pkgutil.resolve_name(name)
    found = ft if first == "ft" else getattr(ft if first in ft.__all__ else protocols, first)
    for part in rest:
        found = getattr(found, part)
    return found


ENTRIES = [
    entry.groups()
    for span in spans(FENCE.sub("", API))
    if (entry := re.fullmatch(r"((?:ft|foretune|[A-Z]\w+)(?:\.\w+)+)(\(.*\))?", span))
]


def public_names():
    yield from ("ft.LightningCallback", "ft.TransformersCallback")
    yield "foretune.integrations.sklearn.ForetuneSearchCV"
    for module in ("foretune.integrations.optuna", "foretune.integrations.gymnasium"):
        yield from (f"{module}.{name}" for name in importlib.import_module(module).__all__)
    for name in ft.__all__:
        if inspect.ismodule(found := getattr(ft, name)):
            yield from (f"ft.{name}.{member}" for member in found.__all__)
            continue
        yield f"ft.{name}"
        if inspect.isclass(found):
            own = [vars(base) for base in found.__mro__ if base.__module__.startswith("foretune.")]
            for member in {member for members in own for member in members if not member.startswith("_")}:
                value = inspect.getattr_static(found, member)
                is_field = inspect.ismemberdescriptor(value) or not hasattr(value, "__get__")
                if not is_field and member not in PROTOCOL_METHODS | INTERNAL.get(name, set()):
                    yield f"{name}.{member}"


def test_the_api_page_has_every_public_name():
    assert sorted(set(public_names()) - {name for name, _ in ENTRIES}) == []


def test_the_api_page_has_the_real_signatures():
    """A default that is written `...` stands for any."""
    signed = {name for name, written in ENTRIES if written}
    for name, written in ENTRIES:
        found = resolve(name)
        if written is None:
            assert not inspect.isfunction(found) or name in signed, f"{name} is shown with no signature"
            continue
        shown = inspect.signature(eval(f"lambda {written[1:-1]}: None", vars(math).copy())).parameters
        real = [
            one.replace(annotation=one.empty)
            for one in inspect.signature(found).parameters.values()
            if one.name != "self"
        ]
        assert list(shown) == [one.name for one in real], name
        for one in real:
            any_default = shown[one.name].default is ... and one.default is not one.empty
            assert shown[one.name] == (one.replace(default=...) if any_default else one), name


def test_the_api_page_has_every_command_and_option():
    rows = re.findall(r"^\| `foretune ([\w-]+).*\|(.*)\|$", API, re.MULTILINE)
    assert {name: set(spans(options)) for name, options in rows} == {
        name: options_of(command) for name, command in COMMANDS.items()
    }
