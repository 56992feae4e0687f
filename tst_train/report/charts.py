"""Where the points and ticks of a small line chart go. The template draws it as SVG."""

from collections.abc import Sequence
from math import ceil, floor, log10
from typing import NamedTuple

WIDTH, HEIGHT = 340, 150
Point = Sequence[float]


class Axis(NamedTuple):
    """Round ticks that cover some values."""

    ticks: list[float]

    @classmethod
    def over(cls, values: Sequence[float]) -> "Axis":
        """About four steps of 1, 2 or 5 times a power of ten."""
        low, high = min(values), max(values)
        if high - low < 1e-9:
            low, high = low - 0.1, high + 0.1
        power = 10.0 ** floor(log10((high - low) / 4))
        step = next(n * power for n in (1, 2, 5, 10) if n * power >= (high - low) / 5)
        return cls(
            [
                round(n * step, 12)
                for n in range(floor(low / step + 1e-9), ceil(high / step - 1e-9) + 1)
            ]
        )

    def at(self, value: float) -> float:
        """How far along `value` lies, from 0 to 1."""
        return (value - self.ticks[0]) / (self.ticks[-1] - self.ticks[0])


class Chart(NamedTuple):
    """Pixels from the top left corner of the plot."""

    lines: list[list[tuple[float, float]]]
    across: list[tuple[float, str]]
    up: list[tuple[float, str]]


def chart(*lines: Sequence[Point]) -> Chart:
    """Lay out lines of (x, y) on common axes."""
    x, y = (Axis.over([point[n] for line in lines for point in line]) for n in (0, 1))

    def pixel(point: Point) -> tuple[float, float]:
        return round(x.at(point[0]) * WIDTH, 1), round((1 - y.at(point[1])) * HEIGHT, 1)

    return Chart(
        [sorted(map(pixel, line)) for line in lines],
        [(pixel((tick, 0))[0], f"{tick:g}") for tick in x.ticks],
        [(pixel((0, tick))[1], f"{tick:g}") for tick in y.ticks],
    )
