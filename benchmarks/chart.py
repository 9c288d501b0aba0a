"""Draws the speed-ups as an SVG bar chart."""

from __future__ import annotations

import math
from collections.abc import Mapping, Sequence

LEFT, TOP, WIDTH, ROW, BAR = 140, 34, 520, 28, 10
COLOURS = ["#1f6fb2", "#e08a1e"]


def draw(speed_ups: Mapping[str, Sequence[float]], series: Sequence[str]) -> str:
    most = math.ceil(max(map(max, speed_ups.values())))
    unit, bottom = WIDTH / most, TOP + ROW * len(speed_ups)
    parts = ['<rect width="100%" height="100%" fill="white"/>']
    for tick in range(most + 1):
        x, colour = LEFT + tick * unit, "#333" if tick == 1 else "#ddd"
        parts.append(f'<path d="M{x:.0f} {TOP - 4}V{bottom}" stroke="{colour}"/>')
        label = "PyTorch" if tick == 1 else f"{tick}x"
        parts.append(f'<text x="{x:.0f}" y="{bottom + 16}" text-anchor="middle">{label}</text>')
    for index, (name, colour) in enumerate(zip(series, COLOURS, strict=True)):
        x = LEFT + 140 * index
        parts.append(f'<rect x="{x}" y="10" width="{BAR}" height="{BAR}" fill="{colour}"/>')
        parts.append(f'<text x="{x + 16}" y="19">{name}</text>')
    for row, (name, ratios) in enumerate(speed_ups.items()):
        top = TOP + row * ROW
        parts.append(f'<text x="{LEFT - 8}" y="{top + 15}" text-anchor="end">{name}</text>')
        for index, (ratio, colour) in enumerate(zip(ratios, COLOURS, strict=True)):
            y, width = top + index * (BAR + 1), ratio * unit
            parts.append(f'<rect x="{LEFT}" y="{y}" width="{width:.0f}" height="{BAR}" fill="{colour}"/>')
            parts.append(f'<text x="{LEFT + width + 4:.0f}" y="{y + 9}" font-size="10">{ratio:.2f}</text>')
    size = f'width="{LEFT + WIDTH + 40}" height="{bottom + 26}"'
    head = f'<svg xmlns="http://www.w3.org/2000/svg" {size} font-family="sans-serif" font-size="12">'
    return "\n".join([head, *parts, "</svg>\n"])
