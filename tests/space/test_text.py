import pytest

import foretune as ft
from foretune.space.text import read_constraint, read_parameter


@pytest.mark.parametrize(
    ("text", "expected"),
    [
        ("log(1e-5,1)", ft.Float(1e-5, 1, log=True)),
        (" uniform( -.5, 0.5, step=0.1, live ) ", ft.Float(-0.5, 0.5, step=0.1, live=True)),
        ("logint(32, 512, step=32)", ft.Int(32, 512, log=True, step=32)),
        ("lognormal(0,1)", ft.LogNormal(0, 1)),
        ("flag if not amp", ft.Choice([False, True], when={"amp": False})),
        ("[a b, it's, 007, 1_2, x=1, c#]", ft.Choice(["a b", "it's", "007", "1_2", "x=1", "c#"])),
        ("choice(1,1.0,'1',true,None,[8,4])", ft.Choice([1, 1.0, "1", True, None, [8, 4]])),
        ("choice('a, if b', resnet-18)", ft.Choice(["a, if b", "resnet-18"])),
        ("int(1,3) if a=sgd and b in (1,2)", ft.Int(1, 3, when={"a": "sgd", "b": [1, 2]})),
    ],
)
def test_a_parameter_reads_as_in_python(text, expected):
    assert repr(read_parameter(text)) == repr(expected)


@pytest.mark.parametrize(
    ("text", "named"),
    [
        ("0.1,0.2", "no range"),
        ("lgo(1,2)", "'log'"),
        ("log(1)", "two numbers"),
        ("log(1,2", "brackets"),
        ("int(1,2,stp=1)", "'step'"),
        ("int(1,2) if a>1", "no condition"),
    ],
)
def test_a_bad_parameter_is_named(text, named):
    with pytest.raises(ft.UsageError, match=named):
        read_parameter(text)


def test_a_constraint_agrees_with_python_and_skips_inactive_parameters():
    holds = read_constraint("model.width % n_heads == 0 and max(n_heads, 2) < 5", ["model.width", "n-heads"])
    for width in range(1, 9):
        for heads in range(1, 7):
            assert holds({"model.width": width, "n-heads": heads}) == (width % heads == 0 and heads < 5)
    space = {"a": ft.Choice(["x", "y"]), "b": ft.Int(1, 2, when={"a": "x"})}
    space = ft.Space(space, read_constraint("b > 1", space))
    assert [space.allows(config) for config in ({"a": "y"}, {"a": "x", "b": 1})] == [True, False]


@pytest.mark.parametrize("text", ["open('x')", "a.real > 0", "[b for b in a]", "a[0]", "a = 1", "a == sgd"])
def test_a_constraint_is_only_arithmetic(text):
    with pytest.raises(ft.UsageError, match="constraint"):
        read_constraint(text, ["a"])
