"""Renders matplotlib charts as SVG.

Titles and legends, which contain user-supplied names, are HTML and not part of the SVG. Matplotlib
would parse `$x$` as mathtext, hide the label `_private`, and lack the glyphs of many scripts.
"""

import io
from dataclasses import dataclass
from typing import Any

from markupsafe import Markup
from matplotlib.axes import Axes
from matplotlib.backends.backend_svg import FigureCanvasSVG
from matplotlib.figure import Figure
from matplotlib.ticker import MaxNLocator

from results.html_report.images import encode_data_uri

# Mid tones, legible in both the light and the dark colour scheme.
COLOURS = ["#3b7ddd", "#e8862d", "#1fa187", "#d6549a", "#8d6bd8", "#b59a13", "#d9483b", "#3aaecf"]
BLUE, ORANGE, RED, GREY = COLOURS[0], COLOURS[1], COLOURS[6], "#7d8693"

MATPLOTLIB_STYLE: dict[str, Any] = {
    "svg.fonttype": "none",
    "svg.hashsalt": "report",  # makes element ids deterministic
    "font.size": 8.5,
    "font.sans-serif": ["DejaVu Sans"],
    "figure.facecolor": "none",
    "axes.facecolor": "none",
    "axes.edgecolor": GREY,
    "axes.labelcolor": GREY,
    "axes.grid": True,
    "axes.axisbelow": True,
    "axes.spines.top": False,
    "axes.spines.right": False,
    "axes.spines.left": False,
    "axes.formatter.useoffset": False,
    "grid.color": GREY,
    "grid.alpha": 0.2,
    "xtick.color": GREY,
    "ytick.color": GREY,
    "xtick.bottom": False,
    "ytick.left": False,
    "lines.linewidth": 1.6,
    "lines.markersize": 3.5,
}


@dataclass(frozen=True)
class Chart:
    title: str
    caption: str
    legend: list[tuple[str, str]]  # name and colour
    data_uri: Markup


def create_axes(x_label: str, y_label: str, width: float = 3.6, height: float = 2.5) -> Axes:
    # Fixed margins, in inches, because a layout engine would draw the figure twice.
    left, bottom, right = 0.62, 0.42, 0.2
    axes = Figure((width, height)).add_axes(
        (left / width, bottom / height, 1 - (left + right) / width, 1 - (bottom + 0.1) / height)
    )
    axes.set(xlabel=x_label, ylabel=y_label)
    axes.xaxis.set_label_coords(0.5, -0.25 / (height - bottom - 0.1))
    axes.yaxis.set_label_coords(-0.48 / (width - left - right), 0.5)
    for axis in (axes.xaxis, axes.yaxis):
        axis.set_major_locator(MaxNLocator(6, steps=[1, 2, 5, 10]))
    return axes


def set_integer_ticks(axis: Any) -> None:
    axis.get_major_locator().set_params(integer=True, min_n_ticks=1)


def set_percent_ticks(*axes: Any) -> None:
    for axis in axes:
        axis.set_major_formatter(lambda fraction, _: f"{100 * fraction:.4g}%")


def render_chart(axes: Axes, title: str, caption: str, legend: list[tuple[str, str]]) -> Chart:
    buffer = io.StringIO()
    canvas: Any = FigureCanvasSVG(axes.get_figure(root=True))
    canvas.print_svg(buffer, metadata=dict.fromkeys(["Creator", "Date", "Format", "Type"]))
    # Matplotlib lays text out with DejaVu Sans; the browser renders it with the system font.
    svg = buffer.getvalue().replace("'DejaVu Sans'", "system-ui")
    return Chart(title, caption, legend, encode_data_uri(svg.encode(), "image/svg+xml"))
