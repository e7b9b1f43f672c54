"""The files that a CI job reads. None may go on saying that an earlier run passed."""

from __future__ import annotations

import tempfile
from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass
from pathlib import Path

from tt_policy_nodes.errors import ConfigError
from tt_policy_nodes.files import write_text
from tt_policy_nodes.replay.page import index_page
from tt_policy_nodes.replay.result import Result, Verdict, as_json, as_junit

_INPUT_SUFFIXES = (".mcap", ".db3", ".zstd", ".yaml")


def require_writable(path: Path) -> None:
    """Whether `path` can be made, with its folders. It makes none, since one may be the output bag's."""
    try:
        folder = next(each for each in path.absolute().parents if each.exists() or each.is_symlink())
        path.exists()  # raises for a name that is too long
        tempfile.TemporaryFile(dir=folder).close()
    except OSError as error:
        raise ConfigError(f"{path} cannot be written: {error.strerror}.") from error


@dataclass(frozen=True)
class VerdictFiles:
    json: Path | None = None
    junit: Path | None = None
    report: Path | None = None
    kind: type[Verdict] = Result

    def reserve(self, bags: Sequence[object], others: Iterable[Path | None] = ()) -> None:
        """Check every path, and replace an earlier run's verdicts by failures, which stand if this run is cut short."""
        taken, errors = {path.resolve() for path in others if path}, []
        renderers: list[tuple[Path | None, Callable[[Sequence[Verdict]], str]]]
        renderers = [(self.json, as_json), (self.junit, as_junit), (self.report, index_page)]
        for path, render in renderers:
            if path is None:
                continue
            try:
                require_writable(path)
                if (path.exists() and not path.is_file()) or path.suffix in _INPUT_SUFFIXES:
                    raise ConfigError(
                        f"{path} is a folder, a device or named like an input. Give the verdict a file of its own."
                    )
                if path.resolve() in taken:
                    raise ConfigError(f"{path} is named twice. Give the verdict a file of its own.")
                taken.add(path.resolve())
                if path.exists():
                    write_text(path, render([self.kind.unfinished(bag) for bag in bags]))
            except ConfigError as error:
                errors.append(error)  # the other files are still withdrawn
        if errors:
            raise errors[0]

    def write(self, results: Sequence[Verdict]) -> None:
        """The JSON and the JUnit file. A report is large, and so is written after them."""
        for path, render in ((self.json, as_json), (self.junit, as_junit)):
            if path:
                write_text(path, render(results))
