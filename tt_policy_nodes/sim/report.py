"""A run as one HTML page that needs no other file."""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from pathlib import Path

from tt_policy_nodes.demo.world import PICTURE_SIZE
from tt_policy_nodes.files import write_text
from tt_policy_nodes.replay.page import badge, image, page, setup_table, table, text
from tt_policy_nodes.sim.result import EpisodeResult, SimResult

FILM_FILE = "film.gif"


def write_report(path: Path, result: SimResult, views: Sequence[tuple[str, bytes]]) -> None:
    """`views` has each camera's key, and its first frame as a PNG file."""
    write_text(path, page(*_parts(result, views), command=result.COMMAND))


def _parts(result: SimResult, views: Sequence[tuple[str, bytes]]) -> Iterator[str]:
    yield f"<h2>{badge(result.verdict)} {text(result.name)}</h2><p>{text(result.summary)}</p>"
    yield setup_table([result])
    yield from (f"<pre>{text(problem)}</pre>" for problem in result.problems)
    rows = [[it.verdict and badge(it.verdict), *map(text, (it.name, it.size, it.bound))] for it in result.measures]
    yield table(("", "measure", "value", "limit"), rows, "measures")
    yield "<h3>What the cameras see at the start</h3><p>They should look like the training data.</p>"
    yield from (_figure(png, "png", key) for key, png in views)
    if filmed := [(each, film) for each in result.episodes if (film := Path(each.folder, FILM_FILE)).is_file()]:
        yield "<h3>Films</h3>"
        yield from (_figure(film.read_bytes(), "gif", str(each)) for each, film in filmed)
    yield "<h3>Episodes</h3>"
    yield table(("", "seed", "holds", "instruction, and how it ended"), map(_cells, result.episodes), "episodes")
    if lines := [f"seed {each.seed}, {warning}" for each in result.episodes for warning in each.warnings]:
        warnings = text("\n".join(lines))
        yield f"<details><summary>Warnings</summary><pre>{warnings}</pre></details>"


def _cells(episode: EpisodeResult) -> list[str]:
    ending = f"{text(episode.instruction)}<br>{text(episode.text)}"
    return [badge(episode.verdict), str(episode.seed), str(episode.holds), ending]


def _figure(data: bytes, kind: str, caption: str) -> str:
    picture = image(data, kind, caption)
    return f'<figure style="width: {PICTURE_SIZE[0]}px">{picture}<figcaption>{text(caption)}</figcaption></figure>'
