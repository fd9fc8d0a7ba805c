"""Draws figures as bars in SVG, a panel for each kind of work."""

from collections.abc import Mapping
from html import escape

_ROW, _NAMES, _BARS, _WIDTH = 20, 260, 400, 740


def draw(panels: Mapping[str, Mapping[str, float]], marked: str) -> str:
    shapes, y = [], 8
    for title, figures in panels.items():
        y += _ROW
        shapes.append(f'<text x="12" y="{y}" font-weight="bold">{escape(title)}</text>')
        for name, figure in figures.items():
            y += _ROW
            length, colour = figure / max(figures.values()) * _BARS, "#1f6feb" if name == marked else "#9aa4af"
            shapes += [
                f'<text x="{_NAMES - 8}" y="{y}" text-anchor="end">{escape(name)}</text>',
                f'<rect x="{_NAMES}" y="{y - 12}" width="{max(length, 1):.0f}" height="14" fill="{colour}"/>',
                f'<text x="{_NAMES + length + 6:.0f}" y="{y}">{figure:,.{int(figure < 20)}f}</text>',
            ]
        y += _ROW // 2
    frame = f'viewBox="0 0 {_WIDTH} {y + 8}" font-family="sans-serif" font-size="13" fill="#1f2328"'
    paper = '<rect width="100%" height="100%" fill="#fff"/>'
    return "\n".join([f'<svg xmlns="http://www.w3.org/2000/svg" {frame}>', paper, *shapes, "</svg>\n"])
