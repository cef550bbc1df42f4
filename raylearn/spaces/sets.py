"""Sets and graphs as training holds them: one string of bytes for each observation, with only the rows that exist.

An array of such strings can be indexed, joined, sent and stored like any other leaf.
"""

import struct
from itertools import pairwise
from typing import Any, NamedTuple

import numpy as np
from gymnasium import spaces

from raylearn.core import nest
from raylearn.core.errors import InputError
from raylearn.spaces.leaves import Fault, FeatureSpec, describe_leaf
from raylearn.spaces.structure import PackedSet, leaf_spaces

MOST_ROWS = 10_000
MOST_EDGES = 100_000
_HEADER = struct.Struct("<2i")  # the number of places, and of rows
_INDEX = "#index"


class Rows(NamedTuple):
    """The rows of a batch of sets, or the edges of a batch of graphs, one set after another."""

    counts: np.ndarray
    """[batch]: how many each set has."""
    indices: np.ndarray
    """A row's place in its observation, which is the action that picks it. An edge has the places of its two nodes."""
    columns: dict[str, np.ndarray]
    """An array for each leaf of a row's space."""

    @property
    def owners(self) -> np.ndarray:
        """The set that each row belongs to."""
        return np.repeat(np.arange(len(self.counts)), self.counts)

    @property
    def firsts(self) -> np.ndarray:
        """Where each set's rows begin."""
        return np.cumsum(self.counts) - self.counts

    @property
    def ranks(self) -> np.ndarray:
        """Each row's number within its set."""
        return np.arange(self.counts.sum()) - np.repeat(self.firsts, self.counts)

    @property
    def longest(self) -> int:
        """The room that any of the sets would fit into, which is never 0."""
        return int(self.counts.max(initial=1))

    def flags(self, places: int) -> np.ndarray:
        """bool [batch, places]: where the rows are."""
        flags = np.zeros((len(self.counts), places), np.bool_)
        flags[self.owners, self.indices] = True
        return flags

    @staticmethod
    def at(flags: np.ndarray, padded: dict[str, np.ndarray]) -> "Rows":
        """The flagged rows of arrays of [batch, places, ...]."""
        return Rows(flags.sum(1), flags.nonzero()[1], {name: values[flags] for name, values in padded.items()})


class Sets(NamedTuple):
    rows: Rows
    edges: Rows | None = None
    places: int = 0
    """For the set of legal actions: how many actions there are."""


class Table(FeatureSpec):
    """The layout of a set's rows, or of a graph's edges."""

    def __init__(self, space: Any, name: str, index_shape: tuple[int, ...] = ()) -> None:
        self.space, self.name = space, name
        self.leaves = [
            describe_leaf(path, leaf, "/".join(map(str, (name, *path))), images=())
            for path, leaf in leaf_spaces(space, "observation")
        ]
        if any(isinstance(leaf.space, spaces.Sequence | spaces.Graph) for leaf in self.leaves):
            raise InputError(f"the rows of {name!r} hold a set or a graph of their own, which is not supported")
        super().__init__(self.leaves)
        fields = [(leaf.name, leaf.dtype, leaf.shape) for leaf in self.leaves]
        self.record = np.dtype([(_INDEX, "<i4", index_shape), *fields])

    def read(self, value: Any, is_stacked: bool) -> dict[str, np.ndarray]:
        """The columns of one set, which is given as its rows, or with the rows stacked. Raises ValueError."""
        is_stacked = isinstance(value, dict) or (is_stacked and isinstance(self.space, spaces.Tuple) and len(value) > 0)
        columns = {}
        for leaf in self.leaves:
            if not leaf.path or is_stacked:
                column = nest.at(value, leaf.path)
            else:
                column = [nest.at(row, leaf.path) for row in value]
            is_tidy = type(column) is np.ndarray and column.dtype == leaf.dtype and column.shape[1:] == leaf.shape
            if is_tidy:
                columns[leaf.name] = column
            elif len(column):
                columns[leaf.name] = leaf.conform(column, (len(column),))
            else:
                columns[leaf.name] = leaf.blank(0)
        if len({len(column) for column in columns.values()}) > 1:
            raise ValueError("has parts with different numbers of rows")
        return columns

    def features_of(self, rows: Rows) -> np.ndarray:
        return self.features({_INDEX: rows.indices, **rows.columns})

    def find_fault(self, rows: Rows) -> Fault | None:
        for leaf in self.leaves:
            if fault := leaf.find_fault(rows.columns[leaf.name]):
                return fault._replace(row=int(rows.owners[fault.row]))
        return None

    def pack(self, rows: Rows) -> list[bytes]:
        records = np.empty(len(rows.indices), self.record)
        for name, column in {_INDEX: rows.indices, **rows.columns}.items():
            records[name] = column
        whole = records.tobytes()
        ends = np.cumsum(rows.counts) * self.record.itemsize
        return [whole[start:end] for start, end in pairwise([0, *ends.tolist()])]

    def unpack(self, parts: list[bytes]) -> Rows:
        records = np.frombuffer(b"".join(parts), self.record)
        counts = np.fromiter(map(len, parts), np.int64, len(parts)) // self.record.itemsize
        columns = {leaf.name: records[leaf.name].copy() for leaf in self.leaves}
        return Rows(counts, records[_INDEX].astype(np.int64), columns)


class SetLayout:
    """Reads, packs and unpacks the values of a `Sequence`, a `Graph` or a `PackedSet`."""

    def __init__(self, space: Any, name: str) -> None:
        packed = PackedSet.of(space)
        self._name = name
        self._is_stacked = getattr(space, "stack", True)
        self.edges: Table | None = None
        if packed.edge_space is None:
            self.rows = Table(packed.row_space, name)
        else:
            self.rows = Table(packed.row_space, f"{name}/nodes")
            self.edges = Table(packed.edge_space, f"{name}/edges", index_shape=(2,))

    @property
    def tables(self) -> list[Table]:
        if self.edges is None:
            return [self.rows]
        return [self.rows, self.edges]

    def empty_value(self) -> Any:
        """A set without rows, or a graph without nodes, as an env would give it."""
        if self.edges is None:
            return ()
        return spaces.GraphInstance(np.empty(0), None, None)

    def read(self, values: np.ndarray) -> Sets | Fault:
        """Gathers a batch of an env's own values."""
        row_columns, edge_columns, links = [], [], []
        for row, value in enumerate(values):
            try:
                if self.edges is None:
                    row_columns.append(self._read_rows(value))
                else:
                    nodes, edges, own_links = _graph_parts(value)
                    row_columns.append(self._read_rows(nodes))
                    links.append(_checked_links(own_links, node_count=_count(row_columns[-1])))
                    edge_columns.append(_read_edges(self.edges, edges, link_count=len(links[-1])))
            except ValueError as error:
                return Fault(row, f"observation leaf {self._name!r} {error}", breaks_contract=True)
            except (LookupError, TypeError, OverflowError):
                kind = "a GraphInstance" if self.edges else "a list or array"
                cause = f"should be {kind} with rows of {self.rows.space}, not {value!r:.80}"
                return Fault(row, f"observation leaf {self._name!r} {cause}", breaks_contract=True)
        rows = Rows(np.array([*map(_count, row_columns)]), np.empty(0), nest.concatenate(row_columns))
        rows = rows._replace(indices=rows.ranks)
        if self.edges is None:
            return Sets(rows)
        return Sets(rows, Rows(np.array([*map(len, links)]), np.concatenate(links), nest.concatenate(edge_columns)))

    def _read_rows(self, value: Any) -> dict[str, np.ndarray]:
        columns = self.rows.read(value, self._is_stacked)
        _require_at_most(_count(columns), MOST_ROWS, "rows")
        return columns

    def find_fault(self, sets: Sets) -> Fault | None:
        fault = self.rows.find_fault(sets.rows)
        if fault is None and self.edges and sets.edges:
            return self.edges.find_fault(sets.edges)
        return fault

    def pack(self, sets: Sets) -> np.ndarray:
        headers = [_HEADER.pack(sets.places, count) for count in sets.rows.counts.tolist()]
        parts = [headers, self.rows.pack(sets.rows)]
        if self.edges and sets.edges:
            parts.append(self.edges.pack(sets.edges))
        return np.fromiter(map(b"".join, zip(*parts)), object, len(headers))

    def pack_empty(self, count: int, places: int) -> np.ndarray:
        return np.fromiter([_HEADER.pack(places, 0)] * count, object, count)

    def unpack(self, packed: np.ndarray) -> Sets:
        each = packed.tolist()
        start = _HEADER.size
        if self.edges is None:
            return Sets(self.rows.unpack([one[start:] for one in each]), places=place_count(packed))
        ends = [start + _HEADER.unpack_from(one)[1] * self.rows.record.itemsize for one in each]
        rows = self.rows.unpack([one[start:end] for one, end in zip(each, ends)])
        return Sets(rows, self.edges.unpack([one[end:] for one, end in zip(each, ends)]))


def place_count(packed: np.ndarray) -> int:
    """`Sets.places`, without unpacking the rows."""
    if not len(packed):
        return 0
    return _HEADER.unpack_from(packed[0])[0]


def _count(columns: dict[str, np.ndarray]) -> int:
    return len(next(iter(columns.values()), ()))


def _graph_parts(graph: Any) -> tuple[Any, Any, Any]:
    if isinstance(graph, dict):
        return graph["nodes"], graph.get("edges"), graph.get("edge_links")
    return getattr(graph, "nodes", None), getattr(graph, "edges", None), getattr(graph, "edge_links", None)


def _read_edges(table: Table, edges: Any, link_count: int) -> dict[str, np.ndarray]:
    if edges is None:
        edges = ()
    columns = table.read(edges, is_stacked=True)
    if table.leaves and _count(columns) != link_count:
        raise ValueError(f"has {_count(columns)} edges, but {link_count} edge_links")
    return columns


def _checked_links(given: Any, node_count: int) -> np.ndarray:
    links = np.asarray(given)
    if given is None or not links.size:
        return np.empty((0, 2), np.int64)
    if links.ndim != 2 or links.shape[1] != 2:
        raise ValueError(
            f"has edge_links of shape {links.shape}; they should be [edges, 2], a pair of nodes in each row"
        )
    _require_at_most(len(links), MOST_EDGES, "edges")
    with np.errstate(invalid="ignore"):
        nodes = links.astype(np.int64)
    is_wrong = (nodes != links) | (nodes < 0) | (nodes >= node_count)
    if is_wrong.any():
        source, target = links[is_wrong.any(1)][0].tolist()
        raise ValueError(
            f"has an edge from node {source} to node {target}, but only {node_count} nodes, counted from 0"
        )
    return nodes


def _require_at_most(count: int, limit: int, what: str) -> None:
    if count > limit:
        raise ValueError(f"has {count:,} {what}, and the limit is {limit:,}")
