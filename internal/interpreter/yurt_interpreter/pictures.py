"""What E2B's programs expect of pictures: a figure's data as `chart`, and a saved image as a result."""

import functools
import json
import sys
import warnings
from typing import Any

from IPython.core.formatters import BaseFormatter
from IPython.display import display

CHART_TYPE = "application/vnd.yurt.chart+json"
# A figure with more has only its picture: its data would take longer than drawing it.
MAX_CHART_POINTS = 100_000


class ChartFormatter(BaseFormatter):  # type: ignore[misc]
    """Finds figures by itself, since Matplotlib's backend drops whatever is registered for their type."""

    format_type = CHART_TYPE

    def __call__(self, value: object) -> object:
        figures = sys.modules.get("matplotlib.figure")
        return chart(value) if figures and isinstance(value, figures.Figure) else None


def chart(figure: Any) -> object:
    try:
        if sum(map(count_points, figure.axes)) > MAX_CHART_POINTS:
            return None
        # Its warnings would land in the cell's standard error.
        with warnings.catch_warnings(action="ignore"):
            from e2b_charts import chart_figure_to_dict

            text = json.dumps(chart_figure_to_dict(figure))
    except Exception:  # noqa: BLE001
        return None  # it fails on many a sound figure, which must still be shown
    # JSON has neither NaN nor infinity.
    return json.loads(text, parse_constant=lambda _: None) or None


def count_points(axes: Any) -> int:
    in_lines = sum(len(line.get_xydata()) for line in axes.lines)
    return in_lines + sum(len(each.get_offsets()) for each in axes.collections)


def show_saved_images() -> None:
    try:
        from PIL.Image import Image
    except ImportError:
        return
    save = Image.save

    @functools.wraps(save)
    def save_and_show(image: Any, fp: object, *more: Any, **options: Any) -> None:
        save(image, fp, *more, **options)
        # As on E2B. Showing an image saves it too, but to a buffer.
        if isinstance(fp, str):
            display(image)

    Image.save = save_and_show
