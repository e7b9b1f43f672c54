"""The device server's models, who uses each, and the leases that keep them from changing."""

from __future__ import annotations

import threading
from collections.abc import Iterable
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import Any

from tt_policy_nodes.device.kinds import Plain, find_kind
from tt_policy_nodes.device.manager import DeviceManager
from tt_policy_nodes.errors import CheckpointError, ConfigError, DeviceError


def file_stamps(paths: Iterable[Path | str]) -> dict[str, list[int] | None]:
    """The size and time of each file, by which a rewritten checkpoint counts as another model."""
    found = {str(path): Path(path).stat() if Path(path).exists() else None for path in paths}
    return {path: status and [status.st_size, status.st_mtime_ns] for path, status in found.items()}


@dataclass(eq=False)
class Client:
    name: str
    process: int
    leases: set[str] = field(default_factory=set)
    kinds: set[str] = field(default_factory=set)  # of the models that it uses
    is_gone: bool = False

    def __str__(self) -> str:
        return f"{self.name} (process {self.process})"


@dataclass(frozen=True)
class Resident:
    recipe: Plain  # its settings and the stamps of its files
    network: Any
    handle: int  # by which calls name it


class Residents:
    """One model of each kind. It stays when its clients go, so that a restarted node needs no load or capture."""

    def __init__(self, device: DeviceManager) -> None:
        self.device = device
        self.clients: dict[str, Client] = {}  # by the token that each request carries
        self.models: dict[str, Resident] = {}
        self.loads = 0
        self._is_loading = False
        self._lock, self._one_load = threading.Lock(), threading.Lock()

    def lease(self, client: Client, reasons: set[str]) -> Plain:
        """No lease is granted during a load, which stops the device."""
        with self._lock:
            client.leases = reasons & client.leases if self._is_loading else reasons
            used = {kind for each in list(self.clients.values()) for kind in each.kinds}
            recipes = {kind: model.recipe for kind, model in list(self.models.items()) if kind in used}
            return {"leases": list(client.leases), "recipes": recipes}

    def load(self, client: Client, kind: str, recipe: Plain, attaches: bool) -> Plain:
        with self._one_load:
            if kind not in self.models or self.models[kind].recipe != recipe:
                try:
                    self._begin_change(client, kind)
                    self._change(client, kind, recipe)
                finally:
                    self._is_loading = False
            if attaches:
                client.kinds = client.kinds | {kind}
            model = self.models[kind]
            return {"facts": find_kind(kind).facts(model.network), "handle": model.handle}

    def run(self, client: Client, kind: str, handle: int, request: Plain) -> Plain:
        if (model := self.models.get(kind)) is None or model.handle != handle:
            raise ConfigError(f"This {kind} model is not loaded, or has been replaced by another.")
        served = find_kind(kind)
        served.check(model.recipe["settings"], model.network, request)

        def run(call: Any) -> Any:
            late = call.late_inputs()  # here, because a mistake on the device's thread would count as its fault
            call = replace(call, late_inputs=lambda: late)
            return self.device.run(kind, model.network, call, served.IS_URGENT, lambda: not client.is_gone)

        return {"outputs": served.infer(model.network, request, run)}

    def _begin_change(self, client: Client, kind: str) -> None:
        with self._lock:
            others = [each for each in list(self.clients.values()) if each is not client]
            if users := [str(each) for each in others if kind in each.kinds]:
                raise ConfigError(
                    f"The device server holds another {kind} model for {', '.join(users)}, "
                    "and has room for one of each kind."
                )
            if reasons := [f"{reason} in {each}" for each in others for reason in sorted(each.leases)]:
                raise ConfigError(
                    f"Models and shapes cannot change now: {', '.join(reasons)}. "
                    "both.launch.py loads both models before either runs."
                )
            self._is_loading = True

    def _change(self, client: Client, kind: str, recipe: Plain) -> None:
        find_kind(kind)
        self._require_unchanged(recipe)
        if kind in self.models and kind not in client.kinds:  # nobody would go back to it, so make room first
            del self.models[kind]
            self.device.unload(kind)
        old = self.models[kind].network if kind in self.models else None
        try:
            network = self.device.attach(kind, recipe["settings"], replaces=old)
        except MemoryError:
            raise DeviceError(f"The device server ran out of memory while it loaded the {kind} model.") from None
        self.loads += 1
        self.models[kind] = Resident(recipe, network, self.loads)

    def _require_unchanged(self, recipe: Plain) -> None:
        """Else the client's statistics and tokenizer would go with another checkpoint's weights."""
        for path, stamp in file_stamps(recipe["files"]).items():
            if stamp != recipe["files"][path]:
                raise CheckpointError(f"{path} has changed since the client read the model. Start the client again.")
