"""The table's medians as an SVG: one small bar chart for each column."""

from html import escape
from statistics import median

from servers import SERVERS
from table import COLUMNS, Results, compared

PANELS_PER_ROW = 2
PANEL_WIDTH = 440
LABEL_WIDTH = 190
BAR_WIDTH_MAX = 175
LINE_HEIGHT = 20
# A bar longer than this many times the median one is cut short, so that the others stay legible.
OUTLIER_FACTOR = 4


def render(results: Results, columns: list[str]) -> str:
    panel_height = (len(results) + 2) * LINE_HEIGHT
    rows = -(-len(columns) // PANELS_PER_ROW)
    width, height = PANELS_PER_ROW * PANEL_WIDTH, rows * panel_height
    lines = [
        f'<svg xmlns="http://www.w3.org/2000/svg" viewBox="0 0 {width} {height}" width="{width}"',
        ' font-family="sans-serif" font-size="13" fill="#222">',
        f'<rect width="{width}" height="{height}" fill="#fff"/>',
    ]
    for index, column in enumerate(columns):
        row, place = divmod(index, PANELS_PER_ROW)
        lines.append(f'<g transform="translate({place * PANEL_WIDTH} {row * panel_height})">')
        lines += [*panel(results, column), "</g>"]
    return "\n".join([*lines, "</svg>", ""])


def panel(results: Results, column: str) -> list[str]:
    # The row for receipts has another baseline, so its bar would mislead.
    drawn = [server for server in results if not SERVERS[server].has_reports]
    cells = {server: compared(results, server, column) for server in drawn}
    medians = {server: median(figures) for server, figures in cells.items() if figures}
    cut = OUTLIER_FACTOR * median(medians.values())
    longest = min(max(medians.values()), cut)
    title = COLUMNS[column].title + (", CPU against Bun's" if COLUMNS[column].is_ratio else "")
    lines = [f'<text x="10" y="{LINE_HEIGHT}" font-weight="bold">{escape(title)}</text>']
    for index, (server, value) in enumerate(medians.items()):
        y, length = (index + 2) * LINE_HEIGHT, BAR_WIDTH_MAX * min(value, cut) / longest
        colour = "#d9480f" if server.startswith("doorbell") else "#adb5bd"
        figure = ("» " if value > cut else "") + (
            f"{value:,.0f}" if value >= 100 else f"{value:.3g}"
        )
        lines += [
            f'<text x="10" y="{y}">{escape(SERVERS[server].title)}</text>',
            f'<path d="M{LABEL_WIDTH} {y - 12}h{length:.0f}v15H{LABEL_WIDTH}z" fill="{colour}"/>',
            f'<text x="{LABEL_WIDTH + length + 5:.0f}" y="{y}">{figure}</text>',
        ]
    return lines
