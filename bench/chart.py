"""The two races as bars. Each pair has a scale of its own, from zero."""

from gauges import Figures

RACES = {"small": "1,000 objects", "large": "10,000 objects"}
ROWS = {
    "cold_s": ("Cold sync", "s"),
    "cold_cpu_s": ("CPU for it", "s"),
    "commit_s": ("One commit, trigger to live", "s"),
    "drift_s": ("Drift undone", "s"),
    "peak_mib": ("Peak memory", "MiB"),
}
BARS = {"towline": ("towline", "#1f6feb"), "argocd": ("Argo CD", "#9aa4af")}
COLUMN, ROW, TOP, LEFT, LONGEST = 400, 68, 60, 84, 230


def amount(value: float, unit: str) -> str:
    if unit == "s" and value < 1:
        value, unit = value * 1000, "ms"
    return f"{value:.{0 if value >= 10 else 1}f} {unit}"


def text(x: float, y: float, words: str, style: str = "") -> str:
    return f'<text x="{x:.0f}" y="{y:.0f}"{style}>{words}</text>'


def pair(x: int, y: int, figure: str, race: dict[str, Figures]) -> list[str]:
    title, unit = ROWS[figure]
    parts, most = [text(x, y, title, ' font-weight="600"')], max(race[who][figure] for who in BARS)
    for place, (who, (name, colour)) in enumerate(BARS.items()):
        top, width = y + 8 + place * 19, max(1, LONGEST * race[who][figure] / most)
        parts.append(text(x, top + 12, name))
        parts.append(f'<rect x="{x + LEFT - 20}" y="{top}" width="{width:.1f}" height="15" fill="{colour}"/>')
        parts.append(text(x + LEFT - 14 + width, top + 12, amount(race[who][figure], unit)))
    return parts


def draw(races: dict[str, dict[str, Figures]]) -> str:
    size = f'width="{COLUMN * len(RACES)}" height="{TOP + ROW * len(ROWS)}"'
    parts = [
        f'<svg xmlns="http://www.w3.org/2000/svg" {size} font-family="sans-serif" font-size="13" fill="#1f2328">',
        f'<rect {size} fill="#fff"/>',
    ]
    for column, (race, heading) in enumerate(RACES.items()):
        x = 20 + column * COLUMN
        parts.append(text(x, 30, f"{heading} (shorter is better)", ' font-size="16" font-weight="600"'))
        for row, figure in enumerate(ROWS):
            parts += pair(x, TOP + row * ROW, figure, races[race])
    return "\n".join([*parts, "</svg>\n"])
