"""Reading YAML as people type it, and refusing what would hang or mislead."""

import re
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
    """`key` is the setting that the text is the value of, if it is no whole config."""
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
        line = f", line {error.problem_mark.line + 1}" if error.problem_mark else ""
        problem = "tabs are not allowed here; use spaces" if "'\\t'" in str(error.problem) else error.problem
        raise InputError(f"{origin}{line}: is not valid YAML: {problem}") from None
    except (yaml.YAMLError, ValueError) as error:
        if isinstance(error, InputError):
            raise
        raise InputError(f"{origin}: is not valid YAML: {str(error).splitlines()[0]}") from None


def check_size(text: str, origin: str) -> None:
    """Measure the document with its aliases expanded, from the parser's events and without building it."""
    anchors: dict[str, tuple[int, int]] = {}  # values and depth within each finished anchor
    open_nodes: list[list[Any]] = []  # anchor, values before it, depth within it
    values = 0
    for event in yaml.parse(text, _Loader):
        size, depth = 1, 0
        if isinstance(event, yaml.CollectionStartEvent):
            open_nodes.append([event.anchor, values, 0])
        elif isinstance(event, yaml.CollectionEndEvent):
            anchor, before, inner = open_nodes.pop()
            size, depth = 0, inner + 1
            anchors[anchor] = (values - before, depth)
        elif isinstance(event, yaml.AliasEvent):
            if any(event.anchor == node[0] for node in open_nodes):
                raise InputError(f"{origin}: the alias *{event.anchor} contains itself")
            size, depth = anchors.get(str(event.anchor), (1, 0))
        values += size
        if open_nodes:
            open_nodes[-1][2] = max(open_nodes[-1][2], depth)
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
            name, line = str(key.value), key.start_mark.line + 1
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
        where = origin if origin.endswith(key) else f"{origin}, line {node.start_mark.line + 1}: {key}"
        raise InputError(
            f"{where}: a bare {node.value} is ambiguous; write '{node.value}' in quotes for text, or {other}"
        )
