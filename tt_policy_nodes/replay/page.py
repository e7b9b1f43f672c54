"""The HTML of a report and of a fleet's index. It runs no script, and every text passes through `text`."""

from __future__ import annotations

import base64
import os
from collections.abc import Iterable, Mapping, Sequence
from html import escape
from urllib.parse import quote

from tt_policy_nodes.replay.result import Result, Verdict, kind_of, worst_first
from tt_policy_nodes.terminal import printable

_HEAD = """<!doctype html>
<html lang="en">
<meta charset="utf-8">
<meta name="viewport" content="width=device-width, initial-scale=1">
<meta http-equiv="Content-Security-Policy" content="default-src 'none'; img-src data:; style-src 'unsafe-inline'">
<style>
body { font: 15px/1.45 system-ui, sans-serif; color: #222; max-width: 1100px; margin: 2em auto; padding: 0 1em; }
h2 { border-top: 1px solid #ccc; padding-top: 1em; }
h2, p, a, td:last-child { overflow-wrap: anywhere; }
img { max-width: 100%; }
.table { overflow-x: auto; margin-bottom: 1em; }
table { border-collapse: collapse; }
th, td { text-align: left; padding: .25em 1.2em .25em 0; border-bottom: 1px solid #e4e4e4; vertical-align: top; }
td:not(:last-child) { white-space: nowrap; }
td:last-child { min-width: 12em; }
td a { display: block; white-space: normal; min-width: 14em; }
summary { cursor: pointer; }
pre { white-space: pre-wrap; overflow-wrap: anywhere; background: #f5f5f5; padding: .7em; }
figure { display: inline-block; margin: 0 6px 6px 0; width: 170px; vertical-align: top; }
figure img { width: 100%; image-rendering: pixelated; }
figcaption { font-size: 13px; color: #555; }
.zoom { display: block; position: relative; cursor: zoom-in; }
.zoom input { position: absolute; opacity: 0; pointer-events: none; }
.zoom input:focus-visible + img { outline: 2px solid #0072b2; }
.zoom input:checked + img {
  position: fixed; inset: 0; z-index: 1; width: 100%; height: 100%; object-fit: contain; background: #222;
  cursor: zoom-out;
}
.PASS, .FAIL, .DONE { color: white; padding: .1em .5em; border-radius: 4px; font-weight: 600; }
.PASS { background: #1a7f37; } .FAIL { background: #c4002a; } .DONE { background: #57606a; }
</style>
"""
_LABELS = {"robot": "robot file"}


def page(*parts: str, command: str = "replay") -> str:
    title = f"{command.capitalize()} report"
    return "\n".join([f"{_HEAD}<title>{title}</title>\n<h1>{title}</h1>", *parts])


def index_page(results: Sequence[Verdict], pages: Mapping[int, os.PathLike[str]] | None = None) -> str:
    """`pages` has each bag's own page by its place in `results`, as a path from the index."""
    links = {place: quote(os.fsencode(path)) for place, path in (pages or {}).items()}
    setup = setup_table([each for each in results if each.backend])
    return page(setup, ranking(results, links), command=kind_of(results).COMMAND)


def ranking(results: Sequence[Verdict], links: Mapping[int, str]) -> str:
    places = {id(result): place for place, result in enumerate(results)}

    def cells(result: Verdict) -> list[str]:
        target = f' href="{text(links[places[id(result)]])}"' if places[id(result)] in links else ""
        topics = result.not_compared if isinstance(result, Result) else []
        lacking = f" Not compared: {', '.join(topics)}" if topics else ""
        name = f"<a{target}>{text(result.name)}</a>"
        return [badge(result.verdict), name, f"{result.duration:.1f} s", text(result.headline + lacking)]

    noun = kind_of(results).NOUN
    count = f"<p>{sum(map(bool, results))} of {len(results)} {noun}s passed. The worst come first.</p>"
    return count + table(("", noun, "length", "the worst"), map(cells, worst_first(results)), "bags")


def setup_table(results: Sequence[Verdict]) -> str:
    """What ran. Where the bags differ in it, all values are named."""
    facts: dict[str, list[str]] = {}
    for result in results:
        own = {"back end": f"{result.backend_name}: {result.backend}", "precision": result.precision}
        for node, values in result.setup.items():
            own |= {f"{node}: {_LABELS.get(name, name)}": str(value) for name, value in values.items()}
        for name, value in own.items():
            facts.setdefault(name, []).append(value)
    return table((), ([text(name), text("; ".join(dict.fromkeys(all_)))] for name, all_ in facts.items()), "setup")


def text(value: str) -> str:
    return escape(printable(value))


def badge(verdict: str) -> str:
    return f'<span class="{verdict}">{verdict}</span>'


def table(heads: Sequence[str], rows: Iterable[Sequence[str]], kind: str) -> str:
    """The cells are HTML."""
    head = f"<thead><tr>{''.join(f'<th>{text(head)}</th>' for head in heads)}</tr></thead>" if heads else ""
    body = "".join(f"<tr>{''.join(f'<td>{cell}</td>' for cell in row)}</tr>" for row in rows)
    return f'<div class="table"><table class="{kind}">{head}<tbody>{body}</tbody></table></div>'


def image(data: bytes, kind: str, description: str) -> str:
    """A click, or the space bar, makes it fill the window, and another puts it back."""
    source = f"data:image/{kind};base64,{base64.b64encode(data).decode()}"
    return f'<label class="zoom"><input type="checkbox"><img alt="{text(description)}" src="{source}"></label>'
