"""An `.osm` file's elements, read as a stream and kept in less memory than their text takes."""

from __future__ import annotations

import math
import sys
from array import array
from pathlib import Path
from typing import NamedTuple
from xml.parsers import expat

from tt_policy_nodes.errors import InputError

_BLOCK = 1 << 16  # bytes
_ROLES = ("left", "right", "centerline", "regulatory_element", "ref_line")


class Way(NamedTuple):
    nodes: range  # of the document's `way_nodes`
    type: str
    is_area: bool


class LaneletRelation(NamedTuple):
    tags: dict[str, str]
    members: array[int]  # pairs of an index of _ROLES and an id

    def members_as(self, role: str) -> list[int]:
        wanted = _ROLES.index(role)
        return [member for index, member in zip(self.members[::2], self.members[1::2], strict=True) if index == wanted]


class Document:
    """Numbers that the file leaves out are NaN."""

    def __init__(self, path: Path) -> None:
        self.node_ids = array("q")
        self.local = array("d")  # each node's local_x, local_y and ele
        self.angles = array("d")  # its latitude and longitude
        self.bad_angle: InputError | None = None  # which matters only if they are needed
        self.way_nodes = array("q")
        self.ways: dict[int, Way] = {}
        self.lanelets: dict[int, LaneletRelation] = {}
        self.subtypes: dict[int, str] = {}  # of the other relations
        self.ref_lines: dict[int, int] = {}  # the way at which such a relation stops a vehicle

        self._id: int | None = None  # of the open element, unless it is deleted
        self._attributes: dict[str, str] = {}
        self._tags: dict[str, str] = {}
        self._members = array("q")
        self._parser = parser = expat.ParserCreate()
        parser.StartElementHandler, parser.EndElementHandler = self._start, self._end
        parser.EntityDeclHandler = self._refuse_entity
        try:
            with path.open("rb") as file:
                parser.Parse(file.read(_BLOCK).lstrip(b" \t\r\n"))
                while block := file.read(_BLOCK):
                    parser.Parse(block)
            parser.Parse(b"", True)
        except InputError:
            raise
        except (LookupError, ValueError) as error:
            raise InputError(f"its encoding is not supported ({error}). Save it as UTF-8") from None
        finally:
            del self._parser  # or the two would hold each other, and all this, until the next collection

    def _start(self, name: str, attributes: dict[str, str]) -> None:
        try:
            if name in ("node", "way", "relation"):
                is_deleted = attributes.get("action") == "delete"  # JOSM keeps those in the file
                self._id = None if is_deleted else _identifier(attributes["id"])
                self._attributes, self._tags, self._members = attributes, {}, array("q")
            elif self._id is None:
                return
            elif name == "tag":
                self._tags[attributes["k"]] = attributes.get("v", "")
            elif name in ("nd", "member"):
                role = attributes.get("role")
                self._members.extend((_ROLES.index(role) if role in _ROLES else -1, _identifier(attributes["ref"])))
        except (KeyError, ValueError):
            needed = {"tag": "k", "nd": "ref", "member": "ref"}.get(name, "id")
            raise InputError(f"the <{name}> in line {self._parser.CurrentLineNumber} has no valid {needed}") from None

    def _end(self, name: str) -> None:
        if self._id is None or name not in ("node", "way", "relation"):
            return
        number, tags, self._id = self._id, self._tags, None
        if name == "node":
            self._add_node(number)
        elif name == "way":
            first = len(self.way_nodes)
            self.way_nodes.extend(self._members[1::2])
            kind, is_area = sys.intern(tags.get("type", "")), tags.get("area") in ("yes", "true", "1")
            self.ways[number] = Way(range(first, len(self.way_nodes)), kind, is_area)
        elif tags.get("type") == "lanelet":
            shared = {sys.intern(key): sys.intern(value) for key, value in tags.items()}
            self.lanelets[number] = LaneletRelation(shared, self._members)
        else:
            self.subtypes[number] = sys.intern(tags.get("subtype", ""))
            if ways := LaneletRelation(tags, self._members).members_as("ref_line"):
                self.ref_lines[number] = ways[0]

    def _add_node(self, number: int) -> None:
        self.node_ids.append(number)
        self.local.extend([_number(number, key, self._tags) for key in ("local_x", "local_y", "ele")])
        try:
            self.angles.extend([_number(number, key, self._attributes) for key in ("lat", "lon")])
        except InputError as error:
            self.bad_angle = self.bad_angle or InputError(str(error))
            self.angles.extend((math.nan, math.nan))

    def _refuse_entity(self, name: str, *details: object) -> None:
        raise InputError(f"it declares the XML entity '{name}', and entities are not expanded")


def _identifier(text: str) -> int:
    number = int(text)
    if not -(2**63) <= number < 2**63:
        raise ValueError(text)
    return number


def _number(node_id: int, name: str, texts: dict[str, str]) -> float:
    if not (text := texts.get(name, "")).strip():
        return math.nan
    try:
        if math.isfinite(number := float(text)):
            return number
    except ValueError:
        pass
    raise InputError(f"the {name} of node {node_id} is '{text}', not a number such as 12.5")
