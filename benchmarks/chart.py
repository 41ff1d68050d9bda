# SPDX-License-Identifier: GPL-2.0-or-later
"""Bar charts in SVG: groups of bars, each group on its own scale."""

import html
from collections.abc import Iterator
from dataclasses import dataclass

WIDTH, MARGIN, BAR_LEFT, BAR_SPACE, LEGEND_PITCH = 760, 16, 140, 480, 170
TITLE_Y, LEGEND_Y, BARS_TOP, BAR_PITCH, GROUP_GAP = 28, 54, 74, 18, 14


@dataclass(frozen=True)
class Bars:
    title: str
    unit: str
    colours: dict[str, str]  # by series; the last is what the others are compared with
    groups: dict[str, dict[str, float]]  # each has a value for the last series

    @property
    def reference(self) -> str:
        return list(self.colours)[-1]


def short(value: float) -> str:
    """Three significant digits, as in 1.25M."""
    for unit, suffix in ((1e6, "M"), (1e3, "k")):
        if value >= 0.9995 * unit:
            return f"{value / unit:.3g}{suffix}"
    return f"{value:.3g}"


def svg_text(x: float, y: float, text: str, attributes: str = "") -> str:
    return f'<text x="{x:.0f}" y="{y:.0f}" {attributes}>{html.escape(text)}</text>'


def svg_box(x: float, y: float, width: float, colour: str) -> str:
    return (f'<rect x="{x:.0f}" y="{y:.0f}" width="{max(width, 1):.0f}" height="{BAR_PITCH - 3}" '
            f'fill="{colour}"/>')


def draw_group(chart: Bars, name: str, values: dict[str, float], top: int) -> Iterator[str]:
    yield svg_text(MARGIN, top + len(values) * BAR_PITCH / 2 + 3, name)
    reference = chart.reference
    for row, (series, value) in enumerate(values.items()):
        y = top + row * BAR_PITCH
        length = BAR_SPACE * value / max(values.values())
        label = (f"{value:,.0f}" if chart.unit and value >= 100 else short(value)) + chart.unit
        if series != reference:
            label += f" ({value / values[reference]:.2f}×)"
        yield svg_box(BAR_LEFT, y, length, chart.colours[series])
        yield svg_text(BAR_LEFT + length + 6, y + 12, label, 'font-size="12"')


def draw(chart: Bars) -> str:
    parts = [svg_text(MARGIN, TITLE_Y, chart.title, 'font-size="16" font-weight="bold"')]
    for column, series in enumerate(chart.colours):
        x = BAR_LEFT + column * min(LEGEND_PITCH, (WIDTH - BAR_LEFT) // len(chart.colours))
        parts += [svg_box(x, LEGEND_Y - 12, BAR_PITCH - 3, chart.colours[series]),
                  svg_text(x + BAR_PITCH + 2, LEGEND_Y, series)]
    y = BARS_TOP
    for name, values in chart.groups.items():
        parts += draw_group(chart, name, values, y)
        y += len(values) * BAR_PITCH + GROUP_GAP
    parts.append(svg_text(BAR_LEFT, y + 6, "Each workload has its own scale. In brackets: the "
                          f"ratio to {chart.reference}.", 'font-size="11" fill="#5f6368"'))
    height = y + MARGIN + 4
    return "\n".join([
        f'<svg xmlns="http://www.w3.org/2000/svg" width="{WIDTH}" height="{height}" '
        f'viewBox="0 0 {WIDTH} {height}" font-family="sans-serif" font-size="13" fill="#202124">',
        f"<title>{html.escape(chart.title)}</title>",
        f'<rect width="{WIDTH}" height="{height}" fill="#ffffff"/>', *parts, "</svg>\n"])
