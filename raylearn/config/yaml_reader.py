"""Reading YAML as people type it, and refusing what would hang or mislead."""

import re
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import yaml

from raylearn.core.errors import InputError
from raylearn.settings.variables import ARGUMENTS, REFERENCE

MAX_BYTES = 1_000_000
_MAX_DEPTH = 32
_MAX_VALUES = 20_000
_MERGE_TAG = "tag:yaml.org,2002:merge"
_BOOL, _INT, _FLOAT, _TIMESTAMP = (f"tag:yaml.org,2002:{name}" for name in ("bool", "int", "float", "timestamp"))
_MASKED_REFERENCE = re.compile("\ue000(\\w+)\ue001")  # characters for private use, which YAML takes for letters


class _Loader(yaml.SafeLoader):
    """Numbers as in Python: 1e-4 is one, 010 is ten, and 1:30 or a date is text."""

    def construct_scalar(self, node: Any) -> Any:
        return _MASKED_REFERENCE.sub(r"${env:\1}", str(super().construct_scalar(node)))

    yaml_implicit_resolvers = {  # noqa: RUF012
        first: [(tag, pattern) for tag, pattern in resolvers if tag not in (_INT, _FLOAT, _TIMESTAMP)]
        for first, resolvers in yaml.SafeLoader.yaml_implicit_resolvers.items()
    }


_Loader.add_implicit_resolver(_INT, re.compile(r"^[-+]?\d+(_\d+)*$"), list("-+0123456789"))
_Loader.add_implicit_resolver(
    _FLOAT,
    re.compile(r"^([-+]?(\d+(_\d+)*\.?\d*|\.\d+)([eE][-+]?\d+)?|[-+]?\.(inf|Inf|INF)|\.(nan|NaN|NAN))$"),
    list("-+0123456789."),
)
_Loader.add_implicit_resolver("tag:yaml.org,2002:null", re.compile(r"^None$"), ["N"])
_Loader.add_constructor(_INT, lambda loader, node: int(loader.construct_scalar(node)))  # type: ignore[arg-type]


class _Dumper(yaml.SafeDumper):
    """Quotes any text that either this reader or a standard one would take for something else."""

    yaml_implicit_resolvers = {  # noqa: RUF012
        first: yaml.SafeDumper.yaml_implicit_resolvers.get(first, []) + resolvers
        for first, resolvers in _Loader.yaml_implicit_resolvers.items()
    }

    def ignore_aliases(self, data: Any) -> bool:
        return True


def dump(values: Any) -> str:
    return yaml.dump(values, Dumper=_Dumper, sort_keys=False, allow_unicode=True)


def read_file(path: Path) -> Any:
    try:
        with path.open("rb") as file:
            content = file.read(MAX_BYTES + 1)
    except OSError as error:
        raise InputError(f"{path}: cannot be read: {error.strerror}") from None
    if len(content) > MAX_BYTES:
        raise InputError(f"{path}: a config may be at most 1 MB")
    try:
        text = yaml.reader.Reader(content).prefix(len(content)).removeprefix("\ufeff").removesuffix("\0")
    except yaml.reader.ReaderError as error:
        line = content.count(b"\n", 0, error.position) + 1
        raise InputError(f"{path}, line {line}: is not UTF-8 text; save the file as UTF-8") from None
    # Text pasted from a web page is often indented with no-break spaces, and editors leave tabs behind.
    text = "\n".join(line.replace("\u00a0", " ").rstrip() for line in text.splitlines())
    return parse(text, str(path))


def parse(text: str, origin: str, key: str = "") -> Any:
    """`key` is the setting that the text is the value of, if it is not a whole config."""
    text = REFERENCE.sub("\ue000\\1\ue001", text)  # inside [ ] or { }, YAML would stumble over its braces
    try:
        check_size(text, origin)
        loader = _Loader(text)
        root = loader.get_single_node()
        if root is None:
            return None
        _check_duplicates(root, origin, "")
        _refuse_ambiguous(root, origin, key)
        return loader.construct_document(root)
    except yaml.MarkedYAMLError as error:
        where = origin
        if error.problem_mark:
            where += f", line {error.problem_mark.line + 1}"
        problem = error.problem
        if "'\\t'" in str(problem):
            problem = "tabs are not allowed here; use spaces"
        raise InputError(f"{where}: is not valid YAML: {problem}") from None
    except InputError:
        raise
    except (yaml.YAMLError, ValueError) as error:
        raise InputError(f"{origin}: is not valid YAML: {str(error).splitlines()[0]}") from None


@dataclass
class _OpenNode:
    """A list or mapping whose end the parser has not reached."""

    anchor: str | None
    values_before: int
    inner_depth: int = 0


def check_size(text: str, origin: str) -> None:
    """Raises InputError if the document would be too large or too deep with its aliases expanded. It is measured from
    the parser's events, without being built."""
    anchors: dict[str | None, tuple[int, int]] = {}  # each finished anchor has a number of values and a depth
    open_nodes: list[_OpenNode] = []
    values = 0
    for event in yaml.parse(text, _Loader):
        size = 1
        depth = 0
        if isinstance(event, yaml.CollectionStartEvent):
            open_nodes.append(_OpenNode(event.anchor, values_before=values))
        elif isinstance(event, yaml.CollectionEndEvent):
            closed = open_nodes.pop()
            size = 0
            depth = closed.inner_depth + 1
            anchors[closed.anchor] = (values - closed.values_before, depth)
        elif isinstance(event, yaml.AliasEvent):
            if any(event.anchor == node.anchor for node in open_nodes):
                raise InputError(f"{origin}: the alias *{event.anchor} contains itself")
            size, depth = anchors.get(str(event.anchor), (1, 0))
        values += size
        if open_nodes:
            open_nodes[-1].inner_depth = max(open_nodes[-1].inner_depth, depth)
        if len(open_nodes) + depth > _MAX_DEPTH:
            raise InputError(f"{origin}: is nested more than {_MAX_DEPTH} levels deep")
        if values > _MAX_VALUES:
            raise InputError(f"{origin}: holds more than {_MAX_VALUES:,} values, counting what aliases repeat")


def _check_duplicates(node: yaml.Node, origin: str, prefix: str) -> None:
    if isinstance(node, yaml.SequenceNode):
        for child in node.value:
            _check_duplicates(child, origin, prefix)
    elif isinstance(node, yaml.MappingNode):
        lines: dict[str, int] = {}
        for key, child in node.value:
            name = str(key.value)
            line = key.start_mark.line + 1
            if name in lines and key.tag != _MERGE_TAG:
                raise InputError(f"{origin}, line {line}: {prefix}{name}: duplicate key, first on line {lines[name]}")
            lines[name] = line
            _check_duplicates(child, origin, f"{prefix}{name}.")


def _refuse_ambiguous(node: yaml.Node, origin: str, key: str) -> None:
    """Among the arguments of the user's code, NO may be Norway and 007 a serial number."""
    if isinstance(node, yaml.SequenceNode):
        for child in node.value:
            _refuse_ambiguous(child, origin, key)
    elif isinstance(node, yaml.MappingNode):
        for name, child in node.value:
            _refuse_ambiguous(name, origin, key)
            _refuse_ambiguous(child, origin, f"{key}.{name.value}".lstrip("."))
    elif not set(key.split(".")).isdisjoint(ARGUMENTS):
        if node.tag == _BOOL and node.value.lower() not in ("true", "false"):
            other = "true or false"
        elif node.tag == _INT and re.match(r"0\d", node.value):
            other = f"{int(node.value)} for the number"
        else:
            return
        where = origin
        if not origin.endswith(key):  # an override's origin already names its key
            where += f", line {node.start_mark.line + 1}: {key}"
        raise InputError(
            f"{where}: a bare {node.value} is ambiguous; write '{node.value}' in quotes for text, or {other}"
        )
