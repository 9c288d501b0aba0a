"""A search for a step that meets the strong Wolfe conditions (Nocedal and Wright, section 3.5)."""

import math
from collections.abc import Callable
from typing import NamedTuple

from davy import Tensor

_DECREASE, _CURVATURE = 1e-4, 0.9
_NARROWEST = 1e-9


class Point(NamedTuple):
    """The objective at some distance along the direction."""

    at: float
    loss: float
    slope: float
    gradient: Tensor


def _cubic_minimum(a: Point, b: Point, low: float, high: float) -> float:
    """Where, within bounds, the cubic through both points is lowest; the middle if it has no minimum."""
    if a.at > b.at:
        a, b = b, a
    try:
        bend = a.slope + b.slope - 3 * (a.loss - b.loss) / (a.at - b.at)
        root = math.sqrt(bend * bend - a.slope * b.slope)
        best = b.at - (b.at - a.at) * (b.slope + root - bend) / (b.slope - a.slope + 2 * root)
    except (ValueError, ZeroDivisionError):
        best = math.nan
    return (low + high) / 2 if math.isnan(best) else min(max(best, low), high)


class LineSearch:
    """`probe` evaluates the objective at a distance, and `reach` is the direction's largest element."""

    def __init__(self, probe: Callable[[float], Point], start: Point, reach: float, budget: int) -> None:
        self._probe, self._start, self._reach, self._budget = probe, start, reach, budget
        self.evaluations = 0

    def run(self, guess: float) -> Point:
        previous, point = self._start, self._evaluate(guess)
        while self.evaluations <= self._budget:
            if self._overshoots(point) or (self.evaluations > 2 and point.loss >= previous.loss):
                return self._narrow(previous, point)
            if self._is_flat(point):
                return point
            if point.slope >= 0:
                return self._narrow(previous, point)
            nearest = point.at + 0.01 * (point.at - previous.at)
            previous, point = point, self._evaluate(_cubic_minimum(previous, point, nearest, 10 * point.at))
        return self._narrow(self._start, point)

    def _evaluate(self, distance: float) -> Point:
        self.evaluations += 1
        return self._probe(distance)

    def _overshoots(self, point: Point) -> bool:
        return point.loss > self._start.loss + _DECREASE * point.at * self._start.slope

    def _is_flat(self, point: Point) -> bool:
        return abs(point.slope) <= -_CURVATURE * self._start.slope

    def _narrow(self, first: Point, second: Point) -> Point:
        """Closes in on a good point between two."""
        best, other = (first, second) if first.loss <= second.loss else (second, first)
        crept = False
        while self.evaluations <= self._budget and abs(best.at - other.at) * self._reach >= _NARROWEST:
            low, high = sorted((best.at, other.at))
            at, margin = _cubic_minimum(best, other, low, high), 0.1 * (high - low)
            # A guess near an end gains little, so it moves inwards if it is on it, or the second in a row.
            is_near_end = min(high - at, at - low) < margin
            if is_near_end and (crept or not low < at < high):
                at, is_near_end = (high - margin if high - at < at - low else low + margin), False
            crept, point = is_near_end, self._evaluate(at)
            if self._overshoots(point) or point.loss >= best.loss:
                best, other = (best, point) if best.loss <= point.loss else (point, best)
            elif self._is_flat(point):
                return point
            else:
                best, other = point, best if point.slope * (other.at - best.at) >= 0 else other
        return best
