"""Table 1 and Figures 6, 7 and 8: what each method's answer did in its evaluation runs."""

import numpy as np
from matplotlib.figure import Figure

from benchmarks.estimates import range_of
from benchmarks.harness import table
from benchmarks.paper.searches import EVALUATION_RUNS, METHODS, TITLES, Results, Scale
from foretune.plots.style import COLOURS, new_figure, tidy
from foretune.records.curve import Floats

MISSING = "not run"
PUBLISHED = {  # the real runs of a search, and the test accuracy on each of `TITLES`
    "simple": ("11,520", 35.9, 59.9, 23.4, 91.6),
    "ppo": ("2,560", 30.2, 49.5, 19.2, 91.2),
    "human": ("0", 35.0, 60.0, 23.2, 90.0),
}
DRAWN = (*PUBLISHED, "linear")  # in Figures 7 and 8
_COLOUR_OF = dict(zip(METHODS, COLOURS, strict=True))
_LOGARITHMIC = ("lr", "weight_decay")


def accuracies(result: dict) -> Floats:
    """Test accuracy in percent (runs, points), from step 0 on."""
    return 100 * np.array([run["test"] for run in result["runs"]])


def applied(result: dict, control: str) -> list[Floats]:
    """For each run, the control's mean over each interval that the run reached."""
    return [np.array(run["controls"][control][1:], dtype=np.float64) for run in result["runs"]]


def controls_of(result: dict) -> list[str]:
    names = result["runs"][0]["controls"]
    return [*_LOGARITHMIC, *(name for name in names if name not in _LOGARITHMIC)]


def table1(scale: Scale, results: Results) -> str:
    rows = []
    for method, title in METHODS.items():
        found = [results.get((name, method)) for name in TITLES]
        used = sorted({round(result["used"]) for result in found if result})
        finals = [f"{range_of(accuracies(result)[:, -1]):.1f}" if result else MISSING for result in found]
        rows.append([title, " to ".join(map(str, used[:1] + used[1:][-1:])), *finals])
    rows += [[f"*The paper's {METHODS[method]}*", *cells] for method, cells in PUBLISHED.items()]
    return (
        f"Final test accuracy in percent: the mean and range of {EVALUATION_RUNS} evaluation runs. "
        f"Tasks of the {scale.size} size in {scale.precision}, seed {scale.seed}.\n\n"
        + table(["Method", "Compute, in full runs", *TITLES.values()], rows)
    )


def figure6(results: Results) -> Figure:
    """The paper's methods have a band from the worst run to the best. Step 0 is left out."""
    figure = new_figure(10, 6.4)
    for (name, title), axes in zip(TITLES.items(), figure.subplots(2, 2).flat, strict=True):
        tidy(axes).set(title=title, xlabel="share of the run", ylabel="test accuracy, %")
        for method in (method for method in METHODS if (name, method) in results):
            curves = accuracies(results[name, method])
            shares, curves = np.linspace(0, 1, curves.shape[1])[1:], curves[:, 1:]
            axes.plot(shares, curves.mean(0), **_line(method))
            if method in PUBLISHED:
                axes.fill_between(
                    shares, curves.min(0), curves.max(0), color=_COLOUR_OF[method], alpha=0.2, lw=0
                )
    return _with_legend(figure)


def schedules_figure(results: Results, name: str) -> Figure:
    """Each control in each evaluation run, the first of them in bold."""
    found = {method: results[name, method] for method in DRAWN if (name, method) in results}
    controls = controls_of(found["simple"])
    dropouts = [control for control in controls if "dropout" in control]
    others = [control for control in controls if control not in dropouts]
    # Each row of dropouts is one kind, in the first, middle and last layers.
    layout = [[*others, "."][:3], *np.reshape(dropouts, (-1, 3)).tolist()]
    figure = new_figure(10, 1.2 + 1.7 * len(layout))
    panels = figure.subplot_mosaic(layout, sharex=True)
    for control, axes in panels.items():
        tidy(axes).set_title(control.replace("_", " "), fontsize="medium")
        for method, result in found.items():
            intervals = accuracies(result).shape[1] - 1
            for number, values in enumerate(applied(result, control)):
                faint = {"alpha": 0.3, "linewidth": 0.8, "label": None} if number else {}
                axes.plot((np.arange(len(values)) + 0.5) / intervals, values, **_line(method) | faint)
        if control in _LOGARITHMIC:  # whole decades, so that their ticks alone label the axis
            low, high = np.log10(axes.dataLim.intervaly)
            axes.set(yscale="log", ylim=(0.9 * 10 ** np.floor(low), 1.1 * 10 ** np.ceil(high)))
            axes.tick_params(which="minor", labelleft=False)
    figure.supxlabel(f"share of the run, on {TITLES[name]}", fontsize="medium")
    return _with_legend(figure)


def _line(method: str) -> dict:
    style = "solid" if method in PUBLISHED else "dashed"
    return {"color": _COLOUR_OF[method], "linestyle": style, "linewidth": 1.6, "label": METHODS[method]}


def _with_legend(figure: Figure) -> Figure:
    lines = {line.get_label(): line for axes in figure.axes for line in axes.get_legend_handles_labels()[0]}
    figure.legend(handles=lines.values(), loc="outside upper center", ncols=len(METHODS), frameon=False)
    return figure
