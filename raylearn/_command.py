"""What the commands share: their parser's look, and turning errors into exit statuses."""

import argparse
import io
import os
import re
import signal
import sys
from collections.abc import Callable
from contextlib import suppress
from typing import TYPE_CHECKING

from raylearn.core.errors import EnvError, InputError, TrainingError
from raylearn.core.privacy import redacted

if TYPE_CHECKING:
    from raylearn.config.layers import Layers


def make_parser(name: str, description: str | None, examples: str) -> argparse.ArgumentParser:
    return argparse.ArgumentParser(
        prog=f"raylearn {name}",
        description=description,
        epilog=f"examples:{examples}",
        formatter_class=argparse.RawDescriptionHelpFormatter,
    )


def add_config_arguments(parser: argparse.ArgumentParser, words: str) -> None:
    from raylearn.algorithms.built_in import BUILT_IN

    parser.add_argument("words", nargs="*", metavar=words)
    parser.add_argument("--algo", metavar="|".join([*BUILT_IN, "file.py:Class"]), help="the same as algorithm=...")
    parser.add_argument("--env", metavar="ID", help="the same as env.id=...")
    parser.add_argument("--logs", metavar="FILE", help="the same as logs.source=...")


def add_sampling_arguments(parser: argparse.ArgumentParser) -> None:
    """`sample` stays None where the checkpoint is to decide."""
    ways = parser.add_mutually_exclusive_group()
    ways.add_argument("--sample", action="store_const", const=True, help="sample actions, whatever scored better")
    ways.add_argument("--greedy", dest="sample", action="store_const", const=False, help="always take the best action")


def config_files_and_overrides(arguments: argparse.Namespace) -> tuple["Layers", list[str]]:
    """Returns the config file and the flags as layers, and the `key=value` words, which the caller lays over them."""
    from raylearn.config.layers import Layers

    overrides = [word for word in arguments.words if re.match(r"[\w.\-]*=", word)]
    files = [word for word in arguments.words if word not in overrides]
    if len(files) > 1:
        raise InputError(f"command line: {files[1]!r} should be key.path=value; there can be one config file")
    layers = Layers()
    for file in files:
        layers.add(file)
    flags = {"algorithm": arguments.algo, "env.id": arguments.env, "logs.source": arguments.logs}
    layers.add({key: value for key, value in flags.items() if value is not None}, "command line")
    return layers, overrides


def at_least(lowest: int) -> Callable[[str], int]:
    """An argparse type for whole numbers, which may also be written like 1e6."""

    def whole_number(text: str) -> int:
        with suppress(ValueError):
            number = float(text)
            if number >= lowest and number.is_integer():
                return int(number)
        raise argparse.ArgumentTypeError(f"should be a whole number of at least {lowest}, got {text!r}")

    return whole_number


def exit_status(action: Callable[[], None]) -> int:
    """Runs a command. Returns 0 if it succeeds, 1 if the run fails, 2 if the input is wrong, and 128 + n after
    signal n."""
    from raylearn.settings import plugins

    plugins.announce_anew()
    if isinstance(sys.stdout, io.TextIOWrapper):  # like stderr, it is to escape what the locale cannot show
        sys.stdout.reconfigure(errors="backslashreplace")
    try:
        action()
        sys.stdout.flush()
    except (InputError, TrainingError, EnvError) as error:
        with suppress(OSError):
            print(redacted(f"error: {error}"), file=sys.stderr)
        if isinstance(error, InputError):
            return 2
        return 1
    except KeyboardInterrupt as interruption:
        return 128 + getattr(interruption, "number", signal.SIGINT)
    except BrokenPipeError:  # as under `| head`; Python would try to flush once more at exit
        os.dup2(os.open(os.devnull, os.O_WRONLY), sys.stdout.fileno())
        return 128 + signal.SIGPIPE
    return 0
