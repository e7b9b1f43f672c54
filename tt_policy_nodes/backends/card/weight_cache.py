"""Converting host tensors to ttnn's tiles, with large results kept on disk: conversion takes most of a cold start."""

from __future__ import annotations

import logging
import shutil
from contextlib import suppress
from importlib.metadata import version
from pathlib import Path

import torch
import ttnn
import xxhash

from tt_policy_nodes.files import cache_folder, written_whole

SMALLEST_KEPT = 1 << 18  # values; a smaller tensor converts faster than a file opens

log = logging.getLogger(__name__)


def tiled(values: torch.Tensor, dtype: ttnn.DataType) -> ttnn.Tensor:
    """A tensor on the host in the card's layout."""
    exact = values if values.dtype == torch.bfloat16 and dtype == ttnn.bfloat16 else values.float()
    return ttnn.from_torch(exact.detach().contiguous(), dtype=dtype, layout=ttnn.TILE_LAYOUT)


class WeightCache:
    """An entry is named for the values, their shape and the type. A file beside it, written last, holds its hash."""

    def __init__(self) -> None:
        self.folder = cache_folder() / "weights" / f"ttnn-{version('ttnn')}"
        self._writable = True

    def tiled(self, values: torch.Tensor, dtype: ttnn.DataType) -> ttnn.Tensor:
        if values.numel() < SMALLEST_KEPT:
            return tiled(values, dtype)
        by_columns = values.T.is_contiguous()  # as a linear's weight is; transposing it would take longer than the rest
        stored = (values.T if by_columns else values).detach().float().contiguous()
        content = xxhash.xxh3_128_hexdigest(stored.numpy().data, seed=int(by_columns))
        entry = self.folder / f"{content}-{'x'.join(map(str, values.shape))}-{dtype.name.lower()}.tensorbin"
        with suppress(OSError):
            if entry.with_suffix(".hash").read_bytes() == _hash(entry):
                return ttnn.load_tensor(entry)
            log.warning("%s is damaged, and is built again.", entry)
        tensor = tiled(values, dtype)
        if self._writable:
            self._keep(tensor, entry)
        return tensor

    def _keep(self, tensor: ttnn.Tensor, entry: Path) -> None:
        try:
            with written_whole(entry.with_suffix(".hash")) as hash_file, written_whole(entry) as partial:
                ttnn.dump_tensor(partial, tensor, mode=ttnn.DumpTensorMode.LOCAL)
                if not shutil.disk_usage(self.folder).free:  # ttnn may not notice that its last bytes were lost
                    raise OSError("the disk is full")
                hash_file.write_bytes(_hash(partial))
        except (OSError, RuntimeError) as error:
            self._writable = False
            log.warning("Converted weights cannot be kept in %s, so the next start is slow too: %s", self.folder, error)


def _hash(path: Path) -> bytes:
    return xxhash.xxh3_128_hexdigest(path.read_bytes()).encode()
