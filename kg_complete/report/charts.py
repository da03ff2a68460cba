"""The geometry of a line chart, which template.html draws as SVG."""

from collections.abc import Callable, Sequence
from math import ceil, floor, log10
from typing import NamedTuple

# In SVG user units.
_WIDTH = 400
_HEIGHT = 250
_LEFT_MARGIN = 58
_RIGHT_MARGIN = 20
_TOP_MARGIN = 12
_BOTTOM_MARGIN = 44

_MAX_POINT_COUNT = 200
_MAX_TICK_INTERVAL_COUNT = 5

type Point = tuple[float, float]


class Tick(NamedTuple):
    coordinate: float
    label: str


class Chart(NamedTuple):
    """Coordinates are in SVG user units."""

    title: str
    x_label: str
    y_label: str
    x_ticks: list[Tick]
    y_ticks: list[Tick]
    points: list[Point]
    reference_points: list[Point]
    width: int = _WIDTH
    height: int = _HEIGHT


def _build_axis(values: list[float], start: float, end: float) -> tuple[Callable[[float], float], list[Tick]]:
    """Returns the map from `values` and 0 to coordinates between `start` and `end`, and ticks at round values."""
    minimum = min(0.0, *values)
    maximum = max(values)
    min_interval = (maximum - minimum or 1) / _MAX_TICK_INTERVAL_COUNT
    magnitude = 10.0 ** floor(log10(min_interval))
    interval = next(factor * magnitude for factor in (1, 2, 5, 10) if factor * magnitude >= min_interval * 0.999)
    first_index = floor(minimum / interval)
    last_index = max(ceil(maximum / interval - 1e-9), first_index + 1)

    def compute_coordinate(value: float) -> float:
        return round(start + (value / interval - first_index) / (last_index - first_index) * (end - start), 1)

    tick_values = [index * interval for index in range(first_index, last_index + 1)]
    return compute_coordinate, [Tick(compute_coordinate(value), f"{value:,.6g}") for value in tick_values]


def build_chart(
    title: str, x_label: str, y_label: str, points: Sequence[Point], reference_points: Sequence[Point] = ()
) -> Chart:
    """Lays out a solid line through a subsample of `points`, and a dashed one through `reference_points`."""
    all_points = [*points, *reference_points]
    compute_x, x_ticks = _build_axis([x for x, _ in all_points], _LEFT_MARGIN, _WIDTH - _RIGHT_MARGIN)
    compute_y, y_ticks = _build_axis([y for _, y in all_points], _HEIGHT - _BOTTOM_MARGIN, _TOP_MARGIN)
    sampled_points = [*points[: -1 : ceil(len(points) / _MAX_POINT_COUNT)], points[-1]]
    return Chart(
        title=title,
        x_label=x_label,
        y_label=y_label,
        x_ticks=x_ticks,
        y_ticks=y_ticks,
        points=[(compute_x(x), compute_y(y)) for x, y in sampled_points],
        reference_points=[(compute_x(x), compute_y(y)) for x, y in reference_points],
    )
