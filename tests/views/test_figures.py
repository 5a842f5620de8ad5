import base64
import contextlib
import html
import math
import re
import sqlite3
from dataclasses import replace
from pathlib import Path
from xml.etree import ElementTree

import numpy as np
import pytest

import foretune as ft
from foretune.plots.marks import located
from foretune.plots.style import as_svg, new_figure
from foretune.views import figures, table
from foretune.views.sources import open_source

PLAIN = figures.Options(answerer=None)
TESTS = Path(__file__).parent.parent
ODD = ["<script>alert(1)</script>", "$a^$ & $b$", "学习率\x07"]


def texts(svg):
    return {node.text for node in ElementTree.fromstring(svg).iter("{http://www.w3.org/2000/svg}text")}


def test_a_study_plots_all_that_applies_and_a_notebook_shows_it(stopped_store):
    from IPython.core.formatters import DisplayFormatter

    figure = ft.Study(store=stopped_store).plot()
    titles = [panel.get_suptitle() for panel in figure.subfigs]
    assert titles == [title for name, title in figures.TITLES.items() if name != "pareto"]
    assert "image/png" in DisplayFormatter().format(figure)[0]


def test_the_figures_hold_the_studys_numbers(stopped_store):
    study = ft.Study(store=stopped_store)
    (line,) = [one for one in study.plot("best").axes[0].lines if one.get_drawstyle() == "steps-post"]
    complete = [trial.value for trial in study.trials if trial.state == "complete"]
    assert set(line.get_ydata()) == set(np.minimum.accumulate(complete))
    bars = study.plot("importance").axes[0].patches
    assert [bar.get_width() for bar in bars] == list(study.importance().values())
    medians = study.plot("curves", metric="train_loss", log=True).axes[0].lines
    assert [(line.get_xdata()[0], line.get_xdata()[-1]) for line in medians] == [(100, 200)] * 3


def test_a_spot_lies_where_its_trial_is_drawn(stopped_store):
    view = open_source(str(stopped_store)).look("default")
    spots = figures.prepare(view, "best", PLAIN).draw(figure := new_figure())
    as_svg(figure)
    for x, y, number in located(spots):
        point = figure.axes[0].transData.inverted().transform(figure.bbox.size * [x, 1 - y])
        assert point == pytest.approx([number, view.trials[int(number)].value], abs=0.01)
    assert len(located(spots)) > 6


def test_mistakes_and_figures_that_do_not_apply_get_one_line(stopped_store, tmp_path):
    study, alike = ft.Study(store=stopped_store), ft.Study({"x": ft.Float(0, 1)})
    for value in range(6):
        alike.add({"x": 0.5}, value)
    for call, words in [
        (lambda: study.plot("pie"), "choose from curves, best"),
        (lambda: study.plot("pareto"), "two objectives"),
        (lambda: study.plot("curves", metric="x"), "choose from val_loss, train_loss"),
        (lambda: study.plot(objective="x"), "not an objective"),
        (lambda: study.report(tmp_path / "runs.db"), r"ends in \.html"),
        (lambda: ft.Study({"x": ft.Float(0, 1)}).plot(), "nothing to plot"),
        (lambda: alike.plot("importance"), "same parameters"),
    ]:
        with pytest.raises(ft.UsageError, match=words):
            call()


@pytest.mark.filterwarnings("error")
def test_odd_names_stay_text_in_the_report_and_its_figures(tmp_path):
    space = {ODD[0]: ft.Choice([ODD[1], None, (1, 2)]), ODD[2]: ft.Normal(0, 1, when={ODD[0]: ODD[1]})}
    study = ft.Study(space, minimize=ODD[1], maximize="size", name=ODD[0], sampler="random", seed=0)
    study.optimize(lambda run: {ODD[1]: run.number % 5, "size": run.number % 3}, 12)
    study.tell(study.ask(), error=ODD[0])
    page = study.report(tmp_path / "r.html").read_text("utf-8")
    assert "<script" not in page
    assert html.escape(ODD[0]) in page
    assert not re.search(r'(src|href)="(?!data:)', page)
    shown = [texts(base64.b64decode(one)) for one in re.findall(r'base64,([^"]+)', page)]
    assert len(shown) == 4
    assert {ODD[1], "学习率 ", "unused"} <= shown[1]
    points = study.plot("pareto").axes[0].lines[1].get_xydata()
    assert sorted(map(tuple, points)) == sorted(trial.values for trial in study.front)


@pytest.mark.filterwarnings("error")
def test_runs_that_blow_up_or_hold_still_are_drawn():
    study = ft.Study({"x": ft.Float(1, 1)}, maximize="score", stopper="none")
    for values in ([1, 1, 1], [1, 1e300, 1.7e308], [1, math.inf, math.nan], [0, -1, 1], [1, 1, 1], [1, 1, 1]):
        study.add({"x": 1}, curve=ft.Curve([1, 2, 3], {"score": values}, {"lr": values}))
    assert "score" in texts(as_svg(figures.plot(study._view(), None, PLAIN)))


@pytest.mark.filterwarnings("error")
def test_a_control_with_no_value_and_a_loss_near_zero_are_drawn():
    study = ft.Study({"x": ft.Float(0, 1)}, minimize="loss", stopper="none")
    curve = ft.Curve([1, 2, 3], {"loss": [3, 1, 1e-320]}, {"lr": [1, 1, 1], "dropout": [None, None, 0.1]})
    for one in (curve, curve.until(2)):
        study.add({"x": 1}, curve=one)
    assert {"lr", "dropout"} <= texts(as_svg(figures.plot(study._view(), None, replace(PLAIN, log=True))))


def test_a_report_names_no_folder_and_rounds_the_parameters(tmp_path):
    study = ft.Study({"x": ft.Float(0, 1)})
    study.add({"x": 1 / 3}, 1.0)
    study.tell(study.ask(), error=r"no '/home/ada/data/a.npy' or C:\Users\ada\b.npy for val/loss/top at 1/2")
    page = html.unescape(study.report(tmp_path / "r.html").read_text("utf-8"))
    assert "no '\u2026/a.npy' or \u2026\\b.npy for val/loss/top at 1/2" in page
    assert "<td>x</td><td>0.33333</td>" in page


@pytest.mark.parametrize("dump", ["store/format_1.sql", "store/format_2.sql", "learning/first_recipe.sql"])
def test_every_kind_of_stored_study_is_shown(dump, tmp_path):
    with contextlib.closing(sqlite3.connect(tmp_path / "s.db")) as connection:
        connection.executescript((TESTS / dump).read_text("utf-8"))
    source = open_source(str(tmp_path / "s.db"))
    for view in map(source.look, source.names):
        for drawing in figures.applicable(view, PLAIN).values():
            drawing.draw(new_figure())
        assert len(table.rows(table.columns(view), table.select(view))) == len(view.trials)
        assert [table.detail(view, one)["state"] for one in view.trials] == [one.state for one in view.trials]
