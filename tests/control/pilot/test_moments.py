import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from foretune.control.pilot import moments


@settings(max_examples=50, deadline=None, derandomize=True)
@given(st.integers(100, 10**9))
def test_every_tick_has_a_window_and_comes_before_the_end(steps):
    ticks = moments.ticks(steps)
    assert np.diff([0, *ticks]).min() >= moments.SHORTEST_WINDOW
    assert 25 <= len(ticks) <= 33
    assert ticks[-1] < steps


def test_the_moments_agree_with_a_slow_reference():
    rng = np.random.default_rng(0)
    w, g, (origin, last, drift, before) = (rng.normal(size=(n, 1, 50)).astype(np.float32) for n in (5, 4, 4))
    g[..., :10] = 0
    measured, marks = moments.measure(w, g, moments.Marks(origin, last, drift, before))
    u = np.diff(w, axis=0)
    expected = {
        "gg": g * g,
        "gg1": g[1:] * g[:-1],
        "gg2": g[2:] * g[:-2],
        "GG": g.mean(0) ** 2,
        "uu": u * u,
        "uu1": u[1:] * u[:-1],
        "UU": u.mean(0) ** 2,
        "gu": g * u,
        "gu1": g[1:] * u[:-1],
        "ww": w[-1] ** 2,
        "tt": (w[-1] - origin) ** 2,
        "dd": (w[-1] - last) ** 2,
        "ddp": (w[-1] - last) * drift,
        "dpdp": drift**2,
        "gt": g * (w[:-1] - origin),
        "gd": g * (w[:-1] - last),
        "gw": g * w[:-1],
        "GGp": g.mean(0) * before,
        "dead": 0.2,
        "absolute": abs(g),
        "spike": (g * g).mean(-1).max(),
        "origin": origin**2,
    }
    assert measured[0] == pytest.approx([np.mean(expected[name]) for name in moments.NAMES], abs=1e-5)
    assert marks.drift == pytest.approx(w[-1] - last)
