"""Describes the supported API. `python tests/api/surface.py > tests/api/COMMIT.json` records a release's."""

import dataclasses
import importlib
import inspect
import io
import json
import re
from contextlib import redirect_stdout, suppress

import raylearn
from raylearn.exploration.base import BUILT_IN, strategy_class


def parameters(function):
    return [
        {"name": each.name, "kind": each.kind.name, "required": each.default is each.empty}
        for each in inspect.signature(function).parameters.values()
    ]


def describe(name, thing):
    """Pairs of a dotted name and its parameters, which are None for what is not called."""
    yield name, parameters(thing) if inspect.isfunction(thing) else None
    if inspect.ismodule(thing):
        for member in thing.__all__:
            yield from describe(f"{name}.{member}", getattr(thing, member))
    elif inspect.isclass(thing):
        if dataclasses.is_dataclass(thing):
            yield from ((f"{name}.{field.name}", None) for field in dataclasses.fields(thing))
        ours = [base for base in thing.__mro__ if base.__module__.startswith("raylearn.")]
        for member in sorted({member for base in ours for member in vars(base)}):
            if member in ("__init__", "__call__") or not member.startswith(("_", "model_")):
                value = getattr(thing, member)
                yield f"{name}.{member}", parameters(value) if inspect.isroutine(value) and callable(value) else None


def config_keys(kind, prefix):
    for name in kind.model_fields:
        yield prefix + name
        if name in kind.sections():
            yield from config_keys(kind.sections()[name], f"{prefix}{name}.")


def flags(command):
    with redirect_stdout(io.StringIO()) as shown, suppress(SystemExit):
        importlib.import_module(f"raylearn.{command}").main(["--help"])
    return sorted(set(re.findall(r"^  (--[\w-]+)", shown.getvalue(), re.MULTILINE)))


def surface():
    names = list(config_keys(raylearn.Config, "setting "))
    names += [key for name in BUILT_IN for key in config_keys(strategy_class(name).Settings, f"strategy {name}.")]
    commands = ("train", "evaluate", "export", "plot", "sweep")
    names += [f"{command} {flag}" for command in commands for flag in flags(command)]
    return dict(describe("raylearn", raylearn)) | dict.fromkeys(names)


if __name__ == "__main__":
    lines = [f"{json.dumps(name)}: {json.dumps(value)}" for name, value in surface().items()]
    print("{\n" + ",\n".join(lines) + "\n}")
