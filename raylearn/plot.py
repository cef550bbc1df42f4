"""Draw learning curves. Runs that differ only in their seed become one line with a band."""

import argparse
import sys
from collections.abc import Sequence
from pathlib import Path

from raylearn._command import exit_status, make_parser

_EXAMPLES = """
  raylearn plot runs/seed-*
  raylearn plot runs/a runs/b --against time --metric loss --output loss.svg"""


def _plot(arguments: argparse.Namespace) -> None:
    from raylearn.store.curves import plot_runs

    plot_runs(arguments.runs, arguments.output, arguments.metric, arguments.against)
    print(f"wrote {arguments.output}")


def main(argv: Sequence[str] | None = None) -> int:
    parser = make_parser("plot", __doc__, _EXAMPLES)
    parser.add_argument("runs", nargs="+", metavar="RUN", help="run folders")
    parser.add_argument("--output", type=Path, default=Path("curves.png"), metavar="FILE", help="(curves.png)")
    parser.add_argument("--against", choices=("steps", "time"), default="steps", help="the horizontal axis")
    parser.add_argument("--metric", help="any in metrics.jsonl (evaluation_score, or else train_score)")
    arguments = parser.parse_intermixed_args(argv)
    return exit_status(lambda: _plot(arguments))


if __name__ == "__main__":
    sys.exit(main())
