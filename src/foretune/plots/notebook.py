"""A figure that a notebook shows though pyplot never heard of it."""

from io import BytesIO

from matplotlib.figure import Figure


class ShownFigure(Figure):
    def _repr_png_(self) -> bytes:
        self.savefig(image := BytesIO(), format="png", dpi=100)
        return image.getvalue()
