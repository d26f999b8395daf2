"""Draws the plots of docs/performance.md from the tables beneath them. Run it when those change."""

import math
from pathlib import Path

DOCS = Path(__file__).resolve().parents[2] / "docs"
LEFT, BARS, ROW = 190, 440, 26
# A label, the share of the full width, and the figure. A heading has only the first.
Bar = tuple[str, float, str]


def table_after(plot: str) -> list[list[str]]:
    """With its head."""
    text = (DOCS / "performance.md").read_text().split(f"({plot})\n\n")[1].split("\n\n")[0]
    return [line.strip("| ").split(" | ") for line in text.splitlines() if "---" not in line]


def draw(plot: str, title: str, bars: list[Bar]) -> None:
    size = f'width="{LEFT + BARS + 70}" height="{ROW * (len(bars) + 2)}"'
    parts = [f'<svg xmlns="http://www.w3.org/2000/svg" {size} font-family="sans-serif" font-size="14">',
             f'<rect {size} fill="white"/>',
             f'<text x="10" y="22" font-weight="bold">{title}</text>']
    for line, (name, share, figure) in enumerate(bars, 2):
        y, width, colour = line * ROW, round(share * BARS), "#1f6feb" if name.startswith("nodens") else "#9aa4af"
        if not figure:
            parts.append(f'<text x="{LEFT}" y="{y}" font-style="italic">{name}</text>')
            continue
        parts += [f'<text x="{LEFT - 10}" y="{y}" text-anchor="end">{name}</text>',
                  f'<rect x="{LEFT}" y="{y - 14}" width="{width}" height="18" fill="{colour}"/>',
                  f'<text x="{LEFT + width + 6}" y="{y}">{figure}</text>']
    (DOCS / plot).write_text("\n".join([*parts, "</svg>\n"]))


def main() -> None:
    _, *rows = table_after("cpu.svg")
    most = max(float(row[1]) for row in rows)
    draw("cpu.svg", "CPU for each answer when busy, in microseconds", [(row[0], float(row[1]) / most, row[1]) for row in rows])

    head, *rows = table_after("waits.svg")
    bars: list[Bar] = []
    for column, rate in enumerate(head[1:], 1):
        bars.append((rate, 0, ""))
        for row in rows:
            wait = 2000 if "lost" in row[column] else float(row[column])
            bars.append((row[0], math.log(wait / 0.05, 2000 / 0.05), row[column]))
    draw("waits.svg", "The 99th percentile of waits on a full node, in milliseconds, on a log scale", bars)


if __name__ == "__main__":
    main()
