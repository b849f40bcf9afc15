"""Results as tables in Markdown, and as a bar chart in SVG."""

from collections.abc import Iterable, Sequence
from xml.sax.saxutils import escape

WIDTH, LABELS, BARS, ROW = 720, 250, 400, 26


def table(header: Sequence[str], rows: Iterable[Sequence[str]]) -> str:
    lines = [header, ["---"] + ["--:"] * (len(header) - 1), *rows]
    return "".join(f"| {' | '.join(line)} |\n" for line in lines)


def ratio_table(rows: Iterable[tuple[str, float]]) -> str:
    return table(["Time taken", "Ratio"], [(what, f"{ratio:.2f}") for what, ratio in rows])


def bar_chart(title: str, values: dict[str, float], highlighted: set[str]) -> str:
    height = ROW * (len(values) + 2)
    lines = [
        f'<svg xmlns="http://www.w3.org/2000/svg" width="{WIDTH}" height="{height}"'
        ' font-family="sans-serif" font-size="13">',
        '<rect width="100%" height="100%" fill="white"/>',
        f'<text x="{LABELS}" y="20" font-weight="bold">{escape(title)}</text>',
    ]
    for row, (label, value) in enumerate(sorted(values.items(), key=lambda item: item[1])):
        top, length = 36 + ROW * row, BARS * value / max(values.values())
        colour = "#1f6fb2" if label in highlighted else "#b0b7bd"
        lines += [
            f'<text x="{LABELS - 8}" y="{top + 14}" text-anchor="end">{escape(label)}</text>',
            f'<rect x="{LABELS}" y="{top}" width="{length:.0f}" height="19" fill="{colour}"/>',
            f'<text x="{LABELS + length + 6:.0f}" y="{top + 14}">{value:,.0f}</text>',
        ]
    return "\n".join([*lines, "</svg>\n"])
