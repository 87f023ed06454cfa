"""The page's HTML. Each function takes plain text and escapes it, so names stay text."""

import base64
from collections.abc import Iterable, Sequence
from html import escape

from matplotlib.figure import Figure

from lgan.figures.style import render

PIXELS_PER_INCH = 88
# The page needs no script and no request, so it forbids them.
POLICY = "default-src 'none'; img-src data:; style-src 'unsafe-inline'"
STYLE = """
body { font: 16px/1.5 system-ui, sans-serif; color: #222; background: #fff;
       max-width: 1060px; margin: 2em auto; padding: 0 1em; overflow-wrap: anywhere; }
h1 { margin-bottom: 0; }
h2 { font-size: 1.2em; margin: 1.6em 0 0.3em; }
p { color: #555; margin: 0.3em 0 0.8em; }
ul { padding-left: 1.2em; margin: 0; }
ul.verdict, ul.faults { padding: 0.8em 1em 0.8em 2em; }
ul.verdict { background: #f1f6fa; border-left: 4px solid #0072b2; }
ul.faults { background: #fdf3ec; border-left: 4px solid #d55e00; }
table { border-collapse: collapse; font-variant-numeric: tabular-nums; margin-bottom: 1em; }
th, td { border-bottom: 1px solid #ddd; padding: 0.25em 0 0.25em 1.6em; text-align: right; }
th:first-child, td:first-child { padding-left: 0; text-align: left; }
img { max-width: 100%; }
"""


def page(title: str, parts: Iterable[str]) -> str:
    head = (
        '<!doctype html>\n<html lang="en"><head><meta charset="utf-8">'
        '<meta name="viewport" content="width=device-width, initial-scale=1">'
        f'<meta http-equiv="Content-Security-Policy" content="{POLICY}">'
        f"<title>{escape(title)}</title><style>{STYLE}</style></head><body>"
    )
    return "\n".join([head, _element("h1", title), *parts, "</body></html>\n"])


def heading(text: str) -> str:
    return _element("h2", text)


def paragraph(text: str) -> str:
    return _element("p", text)


def bullets(lines: Iterable[str], kind: str = "plain") -> str:
    return f'<ul class="{kind}">{"".join(_element("li", line) for line in lines)}</ul>'


def table(header: Sequence[str], rows: Iterable[Sequence[str]]) -> str:
    lines = [[_element("th", cell) for cell in header]]
    lines += [[_element("td", cell) for cell in row] for row in rows]
    return "<table>" + "".join(f"<tr>{''.join(cells)}</tr>" for cells in lines) + "</table>"


def illustration(title: str, caption: str, figure: Figure | None) -> str:
    """A section around a figure, or nothing if there is no figure."""
    if figure is None:
        return ""
    source = "data:image/svg+xml;base64," + base64.b64encode(render(figure, "svg")).decode()
    width = round(figure.get_figwidth() * PIXELS_PER_INCH)
    image = f'<img alt="{escape(title)}" width="{width}" src="{source}">'
    return heading(title) + paragraph(caption) + image


def _element(tag: str, text: str) -> str:
    return f"<{tag}>{escape(text)}</{tag}>"
