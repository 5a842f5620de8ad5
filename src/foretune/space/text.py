"""Parameters and constraints as people type them: `log(1e-5, 1) if optimizer=sgd`, `width % heads == 0`."""

import ast
import json
import re
from collections.abc import Callable, Collection, Mapping, Sequence
from typing import Any

from foretune.errors import UnknownNameError, UsageError
from foretune.messages import suggestion
from foretune.space.parameters import Choice, Float, Int, LogNormal, Normal, Parameter

# The class, and what its name already says.
_RANGES: dict[str, tuple[Callable[..., Parameter], dict[str, Any]]] = {
    "uniform": (Float, {}),
    "float": (Float, {}),
    "log": (Float, {"log": True}),
    "loguniform": (Float, {"log": True}),
    "int": (Int, {}),
    "logint": (Int, {"log": True}),
    "normal": (Normal, {}),
    "lognormal": (LogNormal, {}),
}
KINDS = (*_RANGES, "choice", "flag")
_EXAMPLES = "log(1e-5,1), uniform(0,1), int(1,8), choice(sgd,adamw) or flag"
_TOKENS = re.compile(r"""(?<!\w)(?:"[^"]*"|'[^']*')|\s+(?:if|and)\s+|.""", re.DOTALL)
_FUNCTIONS = {"abs": abs, "min": min, "max": max, "len": len, "round": round}
_WORDS = {"true": True, "false": False, "null": None}
_SYNTAX = (
    *(ast.Expression, ast.BoolOp, ast.BinOp, ast.UnaryOp, ast.Compare, ast.IfExp, ast.Constant),
    *(ast.Tuple, ast.List, ast.Load, ast.boolop, ast.operator, ast.unaryop, ast.cmpop),
)


def read_parameter(text: str) -> Parameter:
    """The parameter that `KIND(ARGUMENTS) if NAME=VALUE and NAME in (VALUE, ...)` describes."""
    body, *conditions = _split(text, "if", "and")
    found = re.fullmatch(r"(\w+)\s*(?:\((.*)\))?|(\[.*\])", body, re.DOTALL)
    if not found or (found[2] is None and found[1] not in (None, "flag")):
        raise UsageError(f"{text!r} is no range; write one such as {_EXAMPLES}")
    kind, inside = (found[1], found[2] or "") if found[1] else ("choice", body[1:-1])
    items = [item for item in _split(inside, ",") if item]
    options: dict[str, Any] = {"when": dict(map(_read_condition, conditions))} if conditions else {}
    if kind in _RANGES:
        for item in [item for item in items if "=" in item or item in ("live", "log")]:
            name, sign, value = item.partition("=")
            options[name.strip()] = read_value(value) if sign else True
            items.remove(item)
    return make_parameter(kind, list(map(read_value, items)), options)


def make_parameter(kind: str, values: Sequence[Any], options: Mapping[str, Any]) -> Parameter:
    """The parameter of one of `KINDS`. `values` are its ends, its mean and deviation, or its options."""
    if kind not in KINDS:
        raise UnknownNameError(f"there is no kind of range {kind!r}; {suggestion(kind, KINDS)}")
    make, implied = _RANGES.get(kind, (Choice, {}))
    allowed = ["when", *(["live"] if kind in _RANGES else []), *(["step", "log"] * (make in (Float, Int)))]
    for name, value in options.items():
        if name not in allowed:
            raise UnknownNameError(f"{kind} has no option {name!r}; {suggestion(name, allowed)}")
        if name in ("live", "log") and not isinstance(value, bool):
            raise UsageError(f"{name} is true or false, not {value!r}")
    if kind == "flag" and values:
        raise UsageError("a flag is off or on, and takes no values; list others with choice(...)")
    if make is Choice:
        return Choice([False, True] if kind == "flag" else list(values), **options)
    if len(values) != 2:
        raise UsageError(f"{kind} takes two numbers, as in {kind}(1, 10), not {len(values)}")
    return make(*values, **{**implied, **options})


def read_value(text: str) -> Any:
    """A value in JSON or in Python's spelling. Any other word is a string, and needs no quotes."""
    text = text.strip()
    if re.fullmatch(r"-?(Infinity|NaN)|\d+(_\d+)+|0[xob]\w+|.*#.*(?<!['\"])", text):
        return text  # a name or a label, which would not reach the program as it was typed
    try:
        return json.loads(text)
    except (ValueError, RecursionError):
        pass
    try:
        value = ast.literal_eval(text)
    except (ValueError, SyntaxError, TypeError, RecursionError, MemoryError):
        return text
    return value if isinstance(value, int | float | str | list | tuple | dict | None) else text


def _read_condition(text: str) -> tuple[str, Any]:
    if found := re.fullmatch(r"(\S+)\s+in\s*[(\[](.*)[)\]]", text, re.DOTALL):
        return found[1], [read_value(item) for item in _split(found[2], ",") if item]
    if found := re.fullmatch(r"([^\s=!<>]+)\s*==?(.+)", text, re.DOTALL):
        return found[1], read_value(found[2])
    if found := re.fullmatch(r"(not\s+)?([\w./-]+)", text):
        return found[2], not found[1]
    raise UsageError(f"{text!r} is no condition; write `if optimizer=sgd` or `if optimizer in (sgd,lion)`")


def _split(text: str, *separators: str) -> list[str]:
    """The parts between separators that stand outside all brackets and quotes."""
    parts, depth = [""], 0
    for token in _TOKENS.findall(text):
        depth += (token in ("(", "[", "{")) - (token in (")", "]", "}"))
        if not depth and token.strip() in separators:
            parts.append("")
        else:
            parts[-1] += token
    if depth:
        raise UsageError(f"the brackets in {text!r} do not match; close each that opens")
    return [part.strip() for part in parts]


def read_constraint(text: str, names: Collection[str]) -> Callable[[Mapping[str, Any]], bool]:
    """A test of a config, from arithmetic and comparisons in Python's spelling. It can run no other code."""
    try:
        tree = _Lookups(names).visit(ast.parse(text.strip(), mode="eval"))
        code = compile(ast.fix_missing_locations(tree), "<constraint>", "eval")
    except (SyntaxError, RecursionError, MemoryError):
        raise UsageError(f"constraint {text!r}: it cannot be read; write one like 'a % b == 0'") from None
    except UsageError as error:
        raise UsageError(f"constraint {text!r}: {error}") from None

    def holds(config: Mapping[str, Any]) -> bool:
        try:
            return eval(code, {"__builtins__": {}, **_FUNCTIONS, "config": config})
        except ZeroDivisionError:
            return False
        except (TypeError, ValueError, OverflowError) as error:
            raise UsageError(f"constraint {text!r} fails on {dict(config)}: {error}") from None

    return holds


class _Lookups(ast.NodeTransformer):
    """Turns each name into a look-up in the config, and refuses all syntax beyond `_SYNTAX`."""

    def __init__(self, names: Collection[str]) -> None:
        self._names = {name.replace("-", "_"): name for name in names}

    def visit_Name(self, node: ast.Name | ast.Attribute) -> ast.expr:
        name = ast.unparse(node)
        if name in self._names:
            return ast.Subscript(ast.Name("config", ast.Load()), ast.Constant(self._names[name]), ast.Load())
        if name in _WORDS:
            return ast.Constant(_WORDS[name])
        raise UsageError(f"{name!r} is no parameter (text needs quotes); {suggestion(name, self._names)}")

    visit_Attribute = visit_Name

    def visit_Call(self, node: ast.Call) -> ast.expr:
        if ast.unparse(node.func) not in _FUNCTIONS or node.keywords:
            raise UsageError(f"it may call only {', '.join(_FUNCTIONS)}")
        return ast.Call(node.func, [self.visit(argument) for argument in node.args], [])

    def generic_visit(self, node: ast.AST) -> ast.AST:
        if not isinstance(node, _SYNTAX):
            raise UsageError("it may hold only arithmetic, comparisons, `and`, `or` and `not`")
        return super().generic_visit(node)
