"""Train a grid or a random search of settings, with several seeds, on Ray, and rank them."""

import argparse
import sys
from collections.abc import Sequence

from raylearn._command import add_config_arguments, at_least, config_files_and_overrides, exit_status, make_parser

_EXAMPLES = """
  python -m raylearn.sweep my_config.yaml learner.lr=1e-4,1e-3 algorithm=dqn,ppo --seeds 3 output=runs/sweep
  python -m raylearn.sweep --env my_env.py:MyEnv 'learner.lr=loguniform(1e-5,1e-2)' --samples 20 --early-stop output=DIR

Run the same command again to go on with a sweep that was interrupted."""


def _sweep(arguments: argparse.Namespace) -> None:
    from raylearn.sweeps.search import Search
    from raylearn.sweeps.sweeping import run_sweep

    layers, overrides = config_files_and_overrides(arguments)
    search = Search.parse(layers, overrides, arguments.samples)
    print(run_sweep(search, arguments.seeds, arguments.episodes, arguments.early_stop))


def main(argv: Sequence[str] | None = None) -> int:
    parser = make_parser("sweep", __doc__, _EXAMPLES)
    add_config_arguments(parser, "CONFIG.yaml | key=value | key=a,b | key=uniform(a,b) | key=loguniform(a,b)")
    parser.add_argument("--seeds", type=at_least(1), default=1, metavar="N", help="runs of each, from `seed` on (1)")
    parser.add_argument("--samples", type=at_least(1), metavar="N", help="settings to draw, in place of the whole grid")
    parser.add_argument("--early-stop", action="store_true", help="end runs that lag behind (ASHA); needs stop.steps")
    parser.add_argument(
        "--episodes",
        type=at_least(1),
        metavar="N",
        help="rank each run on N further whole episodes, in place of those of its own verdict",
    )
    arguments = parser.parse_intermixed_args(argv)
    return exit_status(lambda: _sweep(arguments))


if __name__ == "__main__":
    sys.exit(main())
