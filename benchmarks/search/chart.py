"""Bar panels as one SVG file."""

from collections.abc import Mapping
from html import escape

COLOURS = ("#0072b2", "#009e73", "#e69f00", "#cc79a7")
WIDTH, LABELS, BARS, BAR, GAP = 330, 165, 115, 11, 9

Panel = Mapping[str, Mapping[str, float]]
"""By scenario, then by algorithm."""


def _text(x: float, y: float, text: str, attributes: str = "") -> str:
    return f'<text x="{x:.0f}" y="{y:.0f}" {attributes}>{escape(text)}</text>'


def chart(title: str, panels: Mapping[str, Panel]) -> str:
    first = next(iter(panels.values()))
    names = list(next(iter(first.values())))
    row = len(names) * BAR + GAP
    column = WIDTH - LABELS
    width, height = LABELS + column * len(panels) + 10, 85 + row * len(first)
    parts = [f'<rect width="{width}" height="{height}" fill="#fff"/>', _text(10, 20, title, 'font-size="14"')]
    for number, (name, colour) in enumerate(zip(names, COLOURS, strict=True)):
        x = LABELS + number * 100
        parts += [f'<rect x="{x}" y="33" width="10" height="10" fill="{colour}"/>', _text(x + 14, 42, name)]
    parts += [_text(10, 75 + row * (n + 0.45), scenario) for n, scenario in enumerate(first)]
    for position, (heading, panel) in enumerate(panels.items()):
        x = LABELS + position * column
        largest = max(value for values in panel.values() for value in values.values()) or 1
        parts.append(_text(x, 66, heading, 'font-weight="bold"'))
        for number, values in enumerate(panel.values()):
            for place, (value, colour) in enumerate(zip(values.values(), COLOURS, strict=True)):
                y, length = 75 + number * row + place * BAR, max(1, BARS * value / largest)
                parts.append(
                    f'<rect x="{x}" y="{y}" width="{length:.1f}" height="{BAR - 2}" fill="{colour}"/>'
                )
                parts.append(_text(x + length + 4, y + 8, f"{value:.3g}", 'font-size="9"'))
    opening = (
        f'<svg xmlns="http://www.w3.org/2000/svg" viewBox="0 0 {width} {height}" width="{width}" role="img" '
        f'font-family="sans-serif" font-size="11" fill="#222"><title>{escape(title)}</title>'
    )
    return "\n".join([opening, *parts, "</svg>\n"])
