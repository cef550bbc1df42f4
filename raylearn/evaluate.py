"""Play a run's checkpoint, without Ray, and report the scores."""

import argparse
import json
import os
import sys
from collections.abc import Iterator, Sequence
from contextlib import contextmanager, redirect_stdout
from pathlib import Path

from raylearn._command import add_sampling_arguments, at_least, exit_status, make_parser

_EXAMPLES = """
  python -m raylearn.evaluate runs/mine --episodes 100
  python -m raylearn.evaluate runs/mine --gif gifs
  python -m raylearn.evaluate runs/mine --against random --against my_rule.py:act
  python -m raylearn.evaluate runs/mine --checkpoint latest --json env.kwargs.gravity=-5"""


@contextmanager
def _printing_to_stderr() -> Iterator[None]:
    """Whatever the env prints, from Python, C or a child process, stays out of the report."""
    sys.stdout.flush()
    saved = os.dup(1)
    os.dup2(2, 1)
    try:
        with redirect_stdout(sys.stderr):
            yield
    finally:
        os.dup2(saved, 1)
        os.close(saved)


def _episode_count(arguments: argparse.Namespace) -> int:
    if arguments.episodes:
        return arguments.episodes
    if arguments.gif:
        return 3
    return 10


def _evaluate(arguments: argparse.Namespace) -> None:
    from raylearn.core.logging import show_messages
    from raylearn.core.privacy import redacted
    from raylearn.policy.scores import as_json, in_words, notes_on
    from raylearn.policy.scoring import MAX_GIF_FRAMES, score_run

    show_messages()
    with _printing_to_stderr():
        scores = score_run(
            arguments.run,
            checkpoint=arguments.checkpoint,
            episode_count=_episode_count(arguments),
            seed=arguments.seed,
            max_steps=arguments.max_episode_steps,
            sample=arguments.sample,
            overrides=arguments.overrides,
            gif_folder=arguments.gif,
            rivals=arguments.against,
            on_training_env=arguments.training_env,
            opening_moves=arguments.opening_moves,
        )
    if arguments.json:
        print(json.dumps(as_json(scores)))
        notes_file = sys.stderr
    else:
        print("\n".join(in_words(scores)))
        notes_file = sys.stdout
    for note in notes_on(scores):
        print(redacted(note), file=notes_file)
    for path, is_cut in scores.gifs.items():
        line = f"wrote {path}"
        if is_cut:
            line += f" (capped at {MAX_GIF_FRAMES:,} frames)"
        print(line, file=notes_file)


def main(argv: Sequence[str] | None = None) -> int:
    parser = make_parser("evaluate", __doc__, _EXAMPLES)
    parser.add_argument("run", metavar="RUN", help="a run folder; it may still be training")
    parser.add_argument("overrides", nargs="*", metavar="env.key=value", help="changes to the env")
    parser.add_argument("--checkpoint", default="best", metavar="NAME", help="best (default), latest, or a name")
    parser.add_argument("--episodes", type=at_least(1), metavar="N", help="episodes to play (10; with --gif, 3)")
    parser.add_argument("--seed", type=at_least(0), default=0, metavar="S", help="episode i starts from seed S + i")
    parser.add_argument("--max-episode-steps", type=at_least(1), metavar="N", help="cut episodes off here")
    add_sampling_arguments(parser)
    parser.add_argument(
        "--against",
        action="append",
        default=[],
        metavar="random|file.py:function|RUN",
        help="also play these episodes at random, or by a function or class of observation and info. In a game between "
        "teams this is the opponent, and may be a run. May be repeated",
    )
    parser.add_argument("--opening-moves", type=at_least(0), metavar="N", help="random first moves in each game")
    parser.add_argument("--training-env", action="store_true", help="leave out the run's evaluation.env")
    parser.add_argument("--gif", type=Path, metavar="DIR", help="write a GIF of each episode here")
    parser.add_argument("--json", action="store_true", help="print one JSON object and nothing else")
    arguments = parser.parse_intermixed_args(argv)
    return exit_status(lambda: _evaluate(arguments))


if __name__ == "__main__":
    sys.exit(main())
