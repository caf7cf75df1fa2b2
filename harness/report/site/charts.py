"""Charts as inline SVG. The style sheet gives each series its colour and dashes, and `MARKERS` its shape."""

import math
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass
from html import escape
from typing import NamedTuple, Self

from markupsafe import Markup

_CIRCLE = "m-3.4 0a3.4 3.4 0 1 0 6.8 0a3.4 3.4 0 1 0-6.8 0"
MARKERS = {
    "s0": _CIRCLE,
    "s1": "m-3-3h6v6h-6z",
    "s2": "m0-4.2l4 7h-8z",
    "s3": "m0-4.4l4.2 4.4l-4.2 4.4l-4.2-4.4z",
    "s4": "m0 4.2l4-7h-8z",
    "s5": "m-4.2 0l7-4v8z",
    "s6": "m4.2 0l-7-4v8z",
    "hollow": _CIRCLE,
    "right": "m-2.4 0a2.4 2.4 0 1 0 4.8 0a2.4 2.4 0 1 0-4.8 0",
    "wrong": "m-2.3-2.3l4.6 4.6m0-4.6l-4.6 4.6",
}
SERIES = [name for name in MARKERS if name.startswith("s")]
SIZES = {"large": (420, 280), "medium": (340, 240), "small": (170, 160)}

Points = Iterable[tuple[float, float]]


class Panel(NamedTuple):
    heading: str
    svg: Markup


@dataclass(frozen=True)
class Axis:
    label: str
    low: float
    high: float
    ticks: Mapping[float, str]

    @classmethod
    def unit(cls, label: str, steps: int = 4) -> Self:
        return cls(label, 0, 1, {step / steps: f"{step / steps:g}" for step in range(steps + 1)})

    @classmethod
    def around(cls, label: str, values: Iterable[float], least_step: float = 0.01) -> Self:
        """With round ticks, from just under the least value to just over the greatest."""
        known = list(values) or [0, 1]
        rough = max((max(known) - min(known)) / 6, least_step)
        power = 10 ** math.floor(math.log10(rough))
        step = next(size * power for size in (1, 2, 5, 10) if size * power >= rough)
        start = math.floor(min(known) / step + 1e-9)
        end = max(math.ceil(max(known) / step - 1e-9), start + 1)
        return cls(label, start * step, end * step, {at * step: f"{at * step:g}" for at in range(start, end + 1)})

    @classmethod
    def of_names(cls, label: str, names: Sequence[str]) -> Self:
        """From the top down. A long name keeps its end, which is where it says `(synthetic)`."""
        short = (name if len(name) <= 20 else f"{name[:8]}…{name[-11:]}" for name in names)
        return cls(label, len(names) - 0.5, -0.5, dict(enumerate(short)))

    def share(self, value: float) -> float:
        return (value - self.low) / (self.high - self.low)


class Chart:
    def __init__(self, description: str, x: Axis, y: Axis, size: str = "large", *, ruled: bool = True) -> None:
        self.description, self.x, self.y, self.ruled = description, x, y, ruled
        self.width, self.height = SIZES[size]
        self.left = 8 + 6.2 * max(map(len, y.ticks.values()), default=0) + (16 if y.label else 0)
        self.right, self.top, self.bottom = self.width - 12, 10, self.height - 36
        self.shapes: list[str] = []

    def line(self, points: Points, style: str) -> None:
        self.shapes.append(f'<polyline class="line {style}" points="{" ".join(map(self._at, points))}"/>')

    def marks(self, points: Points, style: str, hint: str = "") -> None:
        path = "".join(f"M{self._at(point)}{MARKERS[style]}" for point in points)
        title = f"<title>{escape(hint)}</title>" if hint else ""
        self.shapes.append(f'<path class="mark {style}" d="{path}">{title}</path>')

    def label(self, point: tuple[float, float], text: str, rise: float = 0) -> None:
        x, y = self._across(point[0]), self._down(point[1]) + 4 - rise
        self.shapes.append(f'<text class="value" x="{x:.1f}" y="{y:.1f}">{escape(text)}</text>')

    def tile(self, across: tuple[float, float], up: tuple[float, float], heat: float) -> None:
        (left, right), (bottom, top) = map(self._across, across), map(self._down, up)
        box = f'x="{left:.1f}" y="{top:.1f}" width="{right - left:.1f}" height="{bottom - top:.1f}"'
        self.shapes.append(f'<rect class="tile" style="--heat:{heat:.2f}" {box}/>')

    def panel(self, heading: str = "") -> Panel:
        opening = f'<svg viewBox="0 0 {self.width} {self.height}" role="img" aria-label="{escape(self.description)}">'
        return Panel(heading, Markup("".join([opening, *self._frame(), *self.shapes, "</svg>"])))

    def _frame(self) -> Iterable[str]:
        ruled = self.y.ticks if self.ruled else ()
        rules = "".join(f"M{self.left:.1f} {self._down(tick):.1f}H{self.right}" for tick in ruled)
        stubs = "".join(f"M{self._across(tick):.1f} {self.bottom}v4" for tick in self.x.ticks)
        yield f'<path class="rule" d="{rules}"/>'
        yield f'<path class="axis" d="M{self.left:.1f} {self.bottom}H{self.right}{stubs}"/>'
        for tick, text in self.y.ticks.items():
            yield f'<text class="end" x="{self.left - 6:.1f}" y="{self._down(tick) + 4:.1f}">{escape(text)}</text>'
        for tick, text in self.x.ticks.items():
            yield f'<text x="{self._across(tick):.1f}" y="{self.bottom + 16}">{escape(text)}</text>'
        yield f'<text x="{(self.left + self.right) / 2:.1f}" y="{self.height - 4}">{escape(self.x.label)}</text>'
        yield f'<text transform="rotate(-90)" x="{-(self.top + self.bottom) / 2}" y="11">{escape(self.y.label)}</text>'

    def _across(self, value: float) -> float:
        return self.left + self.x.share(value) * (self.right - self.left)

    def _down(self, value: float) -> float:
        return self.bottom - self.y.share(value) * (self.bottom - self.top)

    def _at(self, point: tuple[float, float]) -> str:
        return f"{self._across(point[0]):.1f},{self._down(point[1]):.1f}"


def key(name: str, style: str, *, line: bool = True) -> Panel:
    """An entry of a legend."""
    shapes = f'<path class="line {style}" d="M0 6H34"/>' if line else ""
    shapes += f'<path class="mark {style}" d="M17 6{MARKERS[style]}"/>' if style in MARKERS else ""
    return Panel(name, Markup(f'<svg viewBox="0 0 34 12" aria-hidden="true">{shapes}</svg>'))


def interval_bar(axis: Axis, value: float, low: float, high: float) -> Markup:
    middle, start, end = (f"{4 + 92 * axis.share(each):.0f}" for each in (value, low, high))
    shapes = f'<path d="M{start} 5H{end}"/><circle cx="{middle}" cy="5" r="2.8"/>'
    return Markup(f'<svg class="bar" viewBox="0 0 100 10" aria-hidden="true">{shapes}</svg>')
