"""Draws docs/speed.svg, and writes the README's headline, from docs/performance.md.

Run it with no arguments after the tables change.
"""

import math
import re
import textwrap
from html import escape
from pathlib import Path

ROOT = Path(__file__).resolve().parent.parent
MARKER = "<!-- benchmarks/chart.py writes the chart and the next paragraph. -->\n"

WIDTH = 860
MARGIN = 44
# Middle tones, which read on both white and black.
INK, FIRST, SECOND = "#788391", "#e8681a", "#3f8fd6"


def table(page: str, heading: str) -> list[list[str]]:
    """The rows of the first table after a heading, without its header."""
    found = re.search(rf"^## {heading}\n.*?^(\|.*?)\n\n", page, re.MULTILINE | re.DOTALL)
    if not found:
        raise SystemExit(f"docs/performance.md has no table under `{heading}`")
    lines = found[1].splitlines()[2:]
    return [[cell.strip(" `") for cell in line.strip("|").split("|")] for line in lines]


def text(x: float, y: float, words: str, attributes: str = "") -> str:
    return f'<text transform="translate({x:.1f} {y:.1f})"{attributes}>{escape(words)}</text>'


def title(y: float, words: str) -> str:
    return text(0, y, words, ' text-anchor="start" font-size="15" font-weight="600"')


def bar(x: float, y: float, width: float, height: float, colour: str) -> str:
    size = f'width="{width:.1f}" height="{height:.1f}"'
    return f'<rect x="{x:.1f}" y="{y:.1f}" {size} fill="{colour}"/>'


def bars(
    top: float, height: float, rows: dict[str, list[float]], colours: list[str], slanted: bool
) -> list[str]:
    """A group of bars for each row. They start at 1x, on a logarithmic scale."""
    ratios = [ratio for row in rows.values() for ratio in row]
    most, least = max(ratios), min(0.9, *ratios)

    def level(ratio: float) -> float:
        return top + height * math.log(most / ratio) / math.log(most / least)

    shapes = []
    for tick in (2**power for power in range(int(math.log2(most)) + 1)):
        line = f'd="M{MARGIN} {level(tick):.1f}H{WIDTH}" opacity="{1 if tick == 1 else 0.25}"'
        shapes += [f'<path {line} stroke="{INK}"/>', text(MARGIN - 18, level(tick) + 4, f"{tick}x")]
    pitch = (WIDTH - MARGIN) / len(rows)
    width = min(0.78 * pitch / len(colours), 44)
    for index, (name, row) in enumerate(rows.items()):
        middle = MARGIN + (index + 0.5) * pitch
        for place, (ratio, colour) in enumerate(zip(row, colours, strict=False)):
            left = middle + (place - len(row) / 2) * width
            upper, lower = sorted([level(ratio), level(1)])
            shapes.append(bar(left, upper, width - 1, lower - upper, colour if ratio >= 1 else INK))
            size = ' font-size="10.5"' if slanted else ""
            shapes.append(text(left + width / 2, upper - 5, f"{ratio:.2f}", size))
        if slanted:
            label = text(0, 0, name, ' text-anchor="end" font-size="12"')
            origin = f"{middle + 4:.1f} {top + height + 8:.1f}"
            shapes.append(f'<g transform="translate({origin}) rotate(-55)">{label}</g>')
        else:
            shapes.append(text(middle, top + height + 12, name))
    return shapes


def chart(peers: dict[str, list[float]], workloads: dict[str, float]) -> str:
    shapes = [title(16, "kiln's speed-up over each peer (geometric means, log scale)")]
    for x, colour, name in [
        (WIDTH - 215, FIRST, "One thread"),
        (WIDTH - 105, SECOND, "Two threads"),
    ]:
        shapes += [bar(x, 5, 12, 12, colour), text(x + 17, 16, name, ' text-anchor="start"')]
    shapes += bars(50, 130, peers, [FIRST, SECOND], slanted=False)
    shapes.append(title(240, "Over the best peer on each workload, one thread"))
    ranked = sorted(workloads.items(), key=lambda row: -row[1])
    shapes += bars(272, 130, {name: [ratio] for name, ratio in ranked}, [FIRST], slanted=True)
    style = f'font-family="Helvetica, Arial, sans-serif" font-size="13" fill="{INK}"'
    size = f'width="{WIDTH}" height="524" viewBox="0 0 {WIDTH} 524"'
    root = f'<svg xmlns="http://www.w3.org/2000/svg" {size} {style} text-anchor="middle">'
    return "\n".join([root, *shapes, "</svg>\n"])


def headline(peers: dict[str, list[float]], workloads: dict[str, float]) -> str:
    means = [f"{ratios[0]:.2f}x {name}" for name, ratios in peers.items()]
    least, most = min(workloads.values()), max(workloads.values())
    return textwrap.fill(
        f"On one thread, over {len(workloads)} workloads from tiny products to whole models, kiln's"
        f" speed is {', '.join(means[:-1])} and {means[-1]} (geometric means). Against the best"
        f" peer on each workload, it ranges from {least:.2f}x to {most:.2f}x.",
        width=120,
    )


def main() -> None:
    page = (ROOT / "docs/performance.md").read_text()
    # A peer that was not timed on two threads gets a single bar.
    peers = {
        row[0]: [float(cell) for cell in row[1:3] if cell[:1].isdigit()]
        for row in table(page, "Summary")
        if not row[0].startswith("The best peer")
    }
    workloads = {row[0]: float(row[4]) for row in table(page, "Standard sizes")}
    (ROOT / "docs/speed.svg").write_text(chart(peers, workloads))
    before, after = (ROOT / "README.md").read_text().split(MARKER)
    after = after[after.index("\n\n") :]
    (ROOT / "README.md").write_text(before + MARKER + headline(peers, workloads) + after)


if __name__ == "__main__":
    main()
