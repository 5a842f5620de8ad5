"""The look that all figures share, on screen and as SVG."""

import warnings
from io import StringIO
from typing import TYPE_CHECKING

from foretune.messages import printable

if TYPE_CHECKING:
    from matplotlib.axes import Axes
    from matplotlib.figure import Figure

COLOURS = ("#0072b2", "#d55e00", "#009e73", "#cc79a7", "#e69f00", "#56b4e9")  # by Okabe and Ito

INK, PALE = "#404040", "#c4e8db"

# An SVG follows the reader's theme by itself, so that one drawing serves both.
_IN_THE_DARK = {
    "#000000": "#c9ced6",
    INK: "#d7dbe0",
    "#ffffff": "#1a1d23",
    COLOURS[0]: "#4aa8e8",
    PALE: "#1b4a3d",
}
_THEME = (
    "<style>text{font-family:system-ui,sans-serif!important}"
    f"@media(prefers-color-scheme:dark){{svg{{fill:{_IN_THE_DARK['#000000']}}}"
    + "".join(
        f'[style*="{part}: {light}"]{{{part}:{dark}!important}}'
        for light, dark in _IN_THE_DARK.items()
        for part in ("fill", "stroke")
    )
    + "}</style>"
)


def new_figure(width: float = 8, height: float = 4.5) -> "Figure":
    """A figure that belongs to no window and to no global state."""
    from foretune.plots.notebook import ShownFigure

    return ShownFigure(figsize=(width, height), dpi=130, layout="constrained")


def tidy(axes: "Axes") -> "Axes":
    axes.spines[["top", "right"]].set_visible(False)
    axes.grid(alpha=0.25, linewidth=0.6)
    return axes


def literal(text: str, most: int | None = None) -> str:
    """A user's name as a label: Matplotlib would read what lies between dollar signs as a formula."""
    if most is not None and len(text) > most:
        text = f"{text[: most // 2]}\N{HORIZONTAL ELLIPSIS}{text[-((most - 1) // 2) :]}"
    # XML has no place for control characters.
    return "\n".join(map(printable, text.split("\n"))).replace("$", r"\$")


def as_svg(figure: "Figure") -> str:
    """Text stays text, so the reader's fonts draw the scripts that Matplotlib's lack."""
    import matplotlib
    from matplotlib.backends.backend_svg import FigureCanvasSVG

    canvas, dpi = figure.canvas, figure.dpi
    with matplotlib.rc_context({"svg.fonttype": "none"}), warnings.catch_warnings():
        warnings.filterwarnings("ignore", "Glyph .* missing|Matplotlib currently does not support")
        # `savefig` would draw it all twice.
        FigureCanvasSVG(figure).print_svg(image := StringIO(), metadata=dict.fromkeys(("Date", "Creator")))
    figure.set_canvas(canvas)
    figure.set_dpi(dpi)
    return image.getvalue().replace("<defs>", f"<defs>{_THEME}", 1)
