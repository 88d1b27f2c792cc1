"""Draws docs/images/performance.svg from the first two tables of docs/performance.md."""

import math
from html import escape
from pathlib import Path

DOCS = Path(__file__).parent.parent / "docs"
TITLE = "buslane's advantage over Redis (first two rows) and nats-server, on a log scale"
ROW_HEIGHT = 26
LABEL_WIDTH = 370
# Where a ratio of one stands, and how far a tenfold ratio is from it.
PARITY = LABEL_WIDTH + 130
DECADE = 130
LETTERING = 'font-family="sans-serif" font-size="13" fill="#1c2430"'


def ratios(page: str) -> list[tuple[str, float]]:
    tables = [block for block in page.split("\n\n") if block.startswith("|")]
    lines = [line for table in tables[:2] for line in table.splitlines()[2:]]
    rows = [[cell.strip() for cell in line.strip("|").split("|")] for line in lines]
    return [(row[0].replace("`", ""), float(row[3].strip("*×"))) for row in rows]


def text(x: float, y: float, anchor: str, words: str) -> str:
    return f'<text x="{x:.0f}" y="{y}" text-anchor="{anchor}">{escape(words)}</text>'


def bar(index: int, name: str, ratio: float) -> str:
    top, end = 40 + index * ROW_HEIGHT, PARITY + DECADE * math.log10(ratio)
    colour = "#2f6fde" if ratio >= 1 else "#d9822b"
    return (
        text(LABEL_WIDTH, top + 13, "end", name)
        + f'<rect x="{min(PARITY, end):.0f}" y="{top}" width="{abs(end - PARITY):.0f}"'
        + f' height="18" fill="{colour}"/>'
        + text(max(PARITY, end) + 6, top + 13, "start", f"{ratio:g}×")
    )


def chart(rows: list[tuple[str, float]]) -> str:
    height = 50 + len(rows) * ROW_HEIGHT
    parts = [
        f'<svg xmlns="http://www.w3.org/2000/svg" viewBox="0 0 860 {height}" {LETTERING}>',
        '<rect width="100%" height="100%" fill="#fff"/>',
        text(PARITY, 22, "middle", TITLE),
        *(bar(index, name, ratio) for index, (name, ratio) in enumerate(rows)),
        f'<path d="M{PARITY} 32V{height - 10}" stroke="#1c2430"/>',
        "</svg>\n",
    ]
    return "\n".join(parts)


if __name__ == "__main__":
    page = (DOCS / "performance.md").read_text(encoding="utf-8")
    (DOCS / "images/performance.svg").write_text(chart(ratios(page)), encoding="utf-8")
