"""Measures of the polygon around a piece of text, in pixels."""

import math
from typing import NamedTuple

from harness.data.questions.annotations import Vertices

MAX_TILT_DEGREES = 20


class Span(NamedTuple):
    """An interval along one axis."""

    start: float
    end: float

    @property
    def length(self) -> float:
        return self.end - self.start

    @property
    def middle(self) -> float:
        return (self.start + self.end) / 2

    def mirrored(self) -> "Span":
        return Span(-self.end, -self.start)

    def overlap(self, other: "Span") -> float:
        """The shared length, or minus the gap."""
        return min(self.end, other.end) - max(self.start, other.start)

    def leads(self, other: "Span") -> bool:
        """Whether this clearly comes first: neither reaches the other's middle."""
        return self.end < other.middle and self.middle < other.start


class Shape(NamedTuple):
    x: Span
    y: Span
    area: float
    thickness: float
    """The short side of the rectangle with this area and perimeter, so the same however the text turns."""
    level: bool
    """Whether the top edge runs from left to right, give or take a slight tilt."""

    @classmethod
    def of(cls, vertices: Vertices) -> "Shape":
        xs, ys = zip(*vertices, strict=True)
        edges = list(zip(vertices, (*vertices[1:], vertices[0]), strict=True))
        area = abs(sum(a[0] * b[1] - b[0] * a[1] for a, b in edges)) / 2
        mean_side = sum(math.dist(a, b) for a, b in edges) / 4
        thickness = mean_side - math.sqrt(max(mean_side * mean_side - area, 0))
        tilt = math.degrees(math.atan2(ys[1] - ys[0], xs[1] - xs[0]))
        x, y = Span(min(xs), max(xs)), Span(min(ys), max(ys))
        return cls(x, y, area, thickness, abs(tilt) <= MAX_TILT_DEGREES)

    def seen_from(self, side: str) -> Span:
        """The extent along the axis that runs inwards from the top, bottom, left or right."""
        span = self.y if side in ("top", "bottom") else self.x
        return span if side in ("top", "left") else span.mirrored()

    def gap(self, other: "Shape") -> float:
        """The distance between the two bounding boxes."""
        return math.hypot(min(self.x.overlap(other.x), 0), min(self.y.overlap(other.y), 0))
