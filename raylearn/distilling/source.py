"""Writing a tree as a Python function. The env's names appear only as literals, or reduced to letters and digits."""

import keyword
import re
from collections.abc import Iterator, Sequence

import numpy as np

from raylearn.distilling.inputs import Entry
from raylearn.distilling.tree import Node, Split, Tree
from raylearn.spaces.actions import ActionSpec

_SUM = "combined"
_TAKEN = {_SUM, "np", "observation", "info", "rule", "legal", "first_legal", "float"}
_FIRST_LEGAL = '''

def first_legal(legal, choices):
    """The mask may forbid the favourite choice."""
    return next((choice for choice in choices if legal[choice{offset}]), choices[0])
'''


class RuleSource:
    def __init__(self, tree: Tree, entries: Sequence[Entry], actions: ActionSpec, mask_holder: str | None) -> None:
        """`mask_holder` is `info` or `observation`, whichever has the action mask."""
        self._tree = tree
        self._entries = entries
        self._actions = actions
        self._mask_holder = mask_holder
        self._names: list[str] = []
        for entry in entries:
            self._names.append(self._free_name(entry.name))
        self._names.append(_SUM)
        self._used: set[int] = set()
        self._branches = list(self._lines(self._pruned(tree.root), depth=1))
        self.leaves = sum(line.lstrip().startswith("return") for line in self._branches)

    @property
    def text(self) -> str:
        head = '"""A tree that imitates a trained policy, for inputs like those of its training."""'
        lines = [head, "", "import numpy as np", "", "", "def rule(observation, info):"]
        lines += [f"    {line}" for line in self._readings()] + self._branches
        text = "\n".join(lines) + "\n"
        if self._mask_holder:
            start = int(self._actions.starts[0])
            text += _FIRST_LEGAL.format(offset=f" - {start}" if start else "")
        return text

    def _readings(self) -> Iterator[str]:
        summed = []
        if len(self._entries) in self._used:
            summed = np.flatnonzero(self._tree.weights).tolist()
        for column, (entry, name) in enumerate(zip(self._entries, self._names)):
            if column in self._used or column in summed:
                leaf = "observation" + "".join(f"[{key!r}]" for key in entry.path)
                yield f"{name} = float(np.ravel({leaf})[{entry.place}])"
        if summed:
            terms = [f"{self._tree.weights[column]:g} * {self._names[column]}" for column in summed]
            yield f"{_SUM} = " + " + ".join(term.removeprefix("1 * ") for term in terms).replace("+ -", "- ")
        if self._mask_holder:
            yield f"legal = np.ravel({self._mask_holder}['action_mask'])"

    def _pruned(self, node: Node) -> Node:
        """Joins neighbouring leaves that act alike."""
        if not isinstance(node, Split):
            return node
        low, high = self._pruned(node.at_most), self._pruned(node.above)
        if not isinstance(low, Split) and not isinstance(high, Split) and self._action(low) == self._action(high):
            return low
        return node._replace(at_most=low, above=high)

    def _lines(self, node: Node, depth: int) -> Iterator[str]:
        indent = "    " * depth
        if not isinstance(node, Split):
            yield f"{indent}return {self._action(node)}"
            return
        self._used.add(node.column)
        yield f"{indent}if {self._names[node.column]} <= {node.threshold!r}:"
        yield from self._lines(node.at_most, depth + 1)
        yield from self._lines(node.above, depth)

    def _action(self, leaf: np.ndarray) -> str:
        actions = self._actions
        if actions.reals:
            values = leaf.clip(actions.low, actions.high).reshape(actions.space.shape).tolist()
            return f"np.array({values}, np.{actions.space.dtype.name})"
        choices = (np.argsort(-leaf, kind="stable") + actions.starts[0]).tolist()
        if self._mask_holder:
            return f"first_legal(legal, {choices})"
        return str(choices[0])

    def _free_name(self, wanted: str) -> str:
        name = re.sub(r"[^0-9A-Za-z]+", "_", wanted).strip("_")
        if not name[:1].isalpha():
            name = f"input_{name}"
        while name in _TAKEN or name in self._names or keyword.iskeyword(name):
            name += "_"
        return name
