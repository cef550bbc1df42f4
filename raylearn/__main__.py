"""Train, evaluate, report on, export, plot and sweep reinforcement-learning agents."""

import argparse
import importlib
import sys
from collections.abc import Sequence


def main(argv: Sequence[str] | None = None) -> int:
    words = sys.argv[1:] if argv is None else argv
    parser = argparse.ArgumentParser(prog="raylearn", description=__doc__, epilog="Each command has a --help.")
    parser.add_argument("command", choices=("train", "evaluate", "report", "export", "plot", "sweep"))
    command = parser.parse_args(words[:1]).command
    return int(importlib.import_module(f"raylearn.{command}").main(words[1:]))


if __name__ == "__main__":
    sys.exit(main())
