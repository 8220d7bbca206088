"""A bar chart of speed-ups, as SVG."""

from html import escape

WIDTH, LEFT, TOP, ROW = 680, 160, 44, 22
LONGEST = 4.0  # a bar past this is cut short, and says so by its number


def draw_chart(title: str, speedups: dict[str, float]) -> str:
    scale = (WIDTH - LEFT - 60) / LONGEST
    bottom = TOP + ROW * len(speedups)
    parts = [
        f'<svg xmlns="http://www.w3.org/2000/svg" viewBox="0 0 {WIDTH} {bottom + 30}" width="{WIDTH}"',
        ' font-family="sans-serif" font-size="13"><rect width="100%" height="100%" fill="white"/>',
        f'<text x="12" y="24" font-weight="bold">{escape(title)}</text>',
    ]
    for row, (name, speedup) in enumerate(sorted(speedups.items(), key=lambda item: -item[1])):
        y, length = TOP + ROW * row, min(speedup, LONGEST) * scale
        colour = "#2f6fb5" if speedup >= 1 else "#c2553f"
        parts += [
            f'<text x="{LEFT - 8}" y="{y + 13}" text-anchor="end">{escape(name)}</text>',
            f'<rect x="{LEFT}" y="{y}" width="{length:.0f}" height="{ROW - 5}" fill="{colour}"/>',
            f'<text x="{LEFT + length + 6:.0f}" y="{y + 13}">{speedup:.2f}&#215;</text>',
        ]
    level = LEFT + scale
    parts += [
        f'<path d="M{level:.0f} {TOP - 6}V{bottom + 2}" stroke="black" stroke-dasharray="3 3"/>',
        f'<text x="{level:.0f}" y="{bottom + 18}" text-anchor="middle">the fastest peer</text></svg>',
    ]
    return "\n".join(parts) + "\n"
