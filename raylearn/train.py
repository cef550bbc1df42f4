"""Train an agent, from a config file, flags and key.path=value overrides."""

import argparse
import sys
import time
from collections.abc import Sequence

from raylearn._command import add_config_arguments, config_files_and_overrides, exit_status, make_parser
from raylearn.core.errors import InputError

_EXAMPLES = """
  python -m raylearn.train my_config.yaml
  python -m raylearn.train --env Acrobot-v1 stop.steps=1e6
  python -m raylearn.train --env my_env.py:MyEnv model.hidden=[128,128] learner.lr=1e-4
  python -m raylearn.train --logs plant.csv 'logs.observation=[level,flow]' logs.action=valve logs.reward=profit
  python -m raylearn.train --resume runs/mine stop.steps=2e6
  python -m raylearn.train --env Acrobot-v1 --dry-run
  python -m raylearn.train --settings"""


def _train(arguments: argparse.Namespace, started_at: float) -> None:
    if arguments.settings:
        from raylearn.config.reference import settings_reference

        print(settings_reference())
        return
    from raylearn.training.run import Resume, dry_run, run_layers

    layers, overrides = config_files_and_overrides(arguments)
    if arguments.resume is not None:
        layers.add({"output": arguments.resume}, "command line")
    layers.add_overrides(overrides)
    if arguments.resume is not None and layers.values["output"] != arguments.resume:
        raise InputError("command line: output: a resumed run stays in its folder; copy the folder to branch off")
    resume: Resume = arguments.resume is not None
    if arguments.resume_if_exists:
        resume = "if_exists"
    if arguments.dry_run:
        print(dry_run(layers, resume))
    else:
        run_layers(layers, (), resume, started_at=started_at)


def _parse(argv: Sequence[str] | None) -> argparse.Namespace:
    parser = make_parser("train", __doc__, _EXAMPLES)
    add_config_arguments(parser, "CONFIG.yaml | key.path=value")
    resuming = parser.add_mutually_exclusive_group()
    resuming.add_argument("--resume", metavar="RUN", help="continue this run folder")
    resuming.add_argument(
        "--resume-if-exists", action="store_true", help="continue the run in `output` if there is one, else start it"
    )
    parser.add_argument(
        "--dry-run", action="store_true", help="try the env, print the settings and their sources, and exit"
    )
    parser.add_argument("--settings", action="store_true", help="print every setting with its meaning, and exit")
    return parser.parse_intermixed_args(argv)


def main(argv: Sequence[str] | None = None) -> int:
    started_at = time.monotonic()  # the imports that follow are a good part of the start-up
    return exit_status(lambda: _train(_parse(argv), started_at))


if __name__ == "__main__":
    sys.exit(main())
