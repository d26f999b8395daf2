"""Draws docs/cpu.svg from the first table of docs/performance.md. Run it when that table changes."""

import re
from pathlib import Path

DOCS = Path(__file__).resolve().parents[2] / "docs"
LEFT, BARS, ROW = 190, 440, 26


def main() -> None:
    table = (DOCS / "performance.md").read_text().split("\n| --- ", 1)[1].split("\n\n")[0]
    rows = [(name, float(cost)) for name, cost in re.findall(r"^\| (.+?) \| ([\d.]+) \|", table, re.MULTILINE)]
    scale = BARS / max(cost for _, cost in rows)
    size = f'width="{LEFT + BARS + 60}" height="{ROW * (len(rows) + 2)}"'
    parts = [f'<svg xmlns="http://www.w3.org/2000/svg" {size} font-family="sans-serif" font-size="14">',
             f'<rect {size} fill="white"/>',
             '<text x="10" y="22" font-weight="bold">CPU for each answer when busy, in microseconds</text>']
    for line, (name, cost) in enumerate(rows, 2):
        y, width, colour = line * ROW, round(cost * scale), "#1f6feb" if name.startswith("nodens") else "#9aa4af"
        parts += [f'<text x="{LEFT - 10}" y="{y}" text-anchor="end">{name}</text>',
                  f'<rect x="{LEFT}" y="{y - 14}" width="{width}" height="18" fill="{colour}"/>',
                  f'<text x="{LEFT + width + 6}" y="{y}">{cost:.1f}</text>']
    (DOCS / "cpu.svg").write_text("\n".join([*parts, "</svg>\n"]))


if __name__ == "__main__":
    main()
