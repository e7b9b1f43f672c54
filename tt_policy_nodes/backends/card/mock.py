"""A mock card for the real ttnn: argument checks, programs and allocators are real, but no kernel runs.

ttnn wants a kernel compiler even then, so it gets one that answers every request with the same empty executable.
This leans on ttnn's internals, which is one reason why its version is pinned.
"""

from __future__ import annotations

import json
import os
import struct
from pathlib import Path

from tt_policy_nodes.errors import ConfigError, choices

# What the driver needs to know of a card. Each bit of a mask switches one row or column off.
CARDS = {
    "p150": ("blackhole", 0x41, {"harvest_mask": 0xC0, "eth_harvesting_mask": 0x120, "pcie_harvesting_mask": 2}),
    "n150": ("wormhole_b0", 0x18, {"harvest_mask": 0x20}),
}

_STAND_IN_COMPILER = """#!/bin/sh
out= deps=
while [ $# -gt 0 ]; do
    case $1 in
        --version) echo "stand-in compiler 1"; exit 0 ;;
        -o) out=$2 ;;
        -MF) deps=$2 ;;
    esac
    shift
done
[ -z "$deps" ] || echo "$out: $0" > "$deps"
printf 'ELF' > "$out"
"""


def _cluster_descriptor(card: str) -> str:
    """One chip on one board, as JSON (which is also YAML)."""
    arch, product, masks = CARDS[card]
    return json.dumps(
        {
            "arch": {0: arch},
            "chips": {},
            "chips_with_mmio": [{0: 0}],
            "ethernet_connections": [],
            "harvesting": {0: {"noc_translation": True, **masks}},
            "boards": [[{"board_id": product << 36}, {"board_type": card}, {"chips": [0]}]],
        }
    )


def _empty_elf() -> bytes:
    """The least that ttnn's loader accepts: one `ret`, a symbol table, an empty relocation table."""
    base, code_at = 0x10000, 52 + 32
    code, symbols = struct.pack("<I", 0x00008067), bytes(16)
    names = b"\0.text\0.rela.text\0.symtab\0.strtab\0\0\0"
    symbols_at = code_at + len(code)
    names_at = symbols_at + len(symbols)
    sections = [  # name, type, flags, address, offset, size, link, info, alignment, entry size
        (0,) * 10,
        (names.index(b".text"), 1, 6, base, code_at, len(code), 0, 0, 4, 0),
        (names.index(b".rela"), 4, 0, 0, symbols_at, 0, 3, 1, 4, 12),
        (names.index(b".symtab"), 2, 0, 0, symbols_at, len(symbols), 4, 1, 4, 16),
        (names.index(b".strtab"), 3, 0, 0, names_at, len(names), 0, 0, 1, 0),
    ]
    header = struct.pack(
        "<16sHHIIIIIHHHHHH", b"\x7fELF\1\1\1", 2, 243, 1, base, 52, names_at + len(names), 0, 52, 32, 1, 40, 5, 4
    )
    segment = struct.pack("<8I", 1, code_at, base, base, len(code), len(code), 5, 4)
    return header + segment + code + symbols + names + b"".join(struct.pack("<10I", *s) for s in sections)


def install(folder: Path, package: Path) -> None:
    """Fill the empty `folder` and point ttnn, installed at `package`, to it. `TT_POLICY_MOCK_CARD` names the card."""
    card = os.environ.get("TT_POLICY_MOCK_CARD", "p150")
    if card not in CARDS:
        raise ConfigError(f"Unknown TT_POLICY_MOCK_CARD '{card}'. {choices(card, CARDS)}")
    root = folder / "root"  # the installed package seen through links, plus the stand-in compiler
    tools = root / "runtime/sfpi/compiler/bin"
    tools.mkdir(parents=True)
    for name in ("tt_metal", "ttnn", "runtime/hw"):
        (root / name).symlink_to(package / name)
    escaped = "".join(f"\\{byte:03o}" for byte in _empty_elf())  # for the shell's own printf, which is quicker than cp
    (tools / "riscv-tt-elf-g++").write_text(_STAND_IN_COMPILER.replace("ELF", escaped))
    (tools / "riscv-tt-elf-g++").chmod(0o755)
    (folder / "cluster.yaml").write_text(_cluster_descriptor(card))
    os.environ.pop("TT_METAL_SIMULATOR", None)
    os.environ.update(
        TT_METAL_MOCK_CLUSTER_DESC_PATH=str(folder / "cluster.yaml"),
        TT_METAL_RUNTIME_ROOT=str(root),
        TT_METAL_CACHE=str(folder / "cache"),  # keeps the empty kernels out of the user's cache
        TT_METAL_DISABLE_BACKTRACE="1",
    )
