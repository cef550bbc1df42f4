"""Write one HTML file that says whether a run's policy is better, what it does, and when it fails."""

import argparse
import sys
from collections.abc import Sequence
from pathlib import Path

from raylearn._command import at_least, exit_status, make_parser

_EXAMPLES = """
  python -m raylearn.report runs/mine --against my_env.py:my_rule
  python -m raylearn.report runs/mine --vary env.kwargs.demand=0.8,1.2 --output shop.html"""


def _report(arguments: argparse.Namespace) -> None:
    from raylearn.core.logging import show_messages
    from raylearn.reporting.writing import Request, write_report

    show_messages()
    request = Request(
        run=arguments.run,
        against=arguments.against,
        variations=arguments.vary,
        overrides=arguments.overrides,
        episodes=arguments.episodes,
        has_trees=not arguments.no_trees,
    )
    print(f"wrote {write_report(request, arguments.output)}")


def main(argv: Sequence[str] | None = None) -> int:
    parser = make_parser("report", __doc__, _EXAMPLES)
    parser.add_argument("run", metavar="RUN", help="a run's folder, or a sweep's")
    parser.add_argument("overrides", nargs="*", metavar="env.key=value", help="changes to the env")
    parser.add_argument("--against", metavar="RULE", help="random or file.py:function (the rule that the run began at)")
    parser.add_argument(
        "--vary", action="append", default=[], metavar="KEY=A,B", help="also play with these values. May be repeated"
    )
    parser.add_argument("--episodes", type=at_least(2), metavar="N", help="episodes to play (5 to 200, by their cost)")
    parser.add_argument("--no-trees", action="store_true", help="leave out the readable rules, which take many steps")
    parser.add_argument("--output", type=Path, metavar="FILE", help="(report.html in the run's folder)")
    arguments = parser.parse_intermixed_args(argv)
    return exit_status(lambda: _report(arguments))


if __name__ == "__main__":
    sys.exit(main())
