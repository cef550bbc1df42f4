"""What the commands share: their parser's look, and turning errors into exit statuses."""

import argparse
import os
import signal
import sys
from collections.abc import Callable
from contextlib import suppress

from raylearn.core.errors import EnvError, InputError, TrainingError


def make_parser(name: str, description: str | None, examples: str) -> argparse.ArgumentParser:
    return argparse.ArgumentParser(
        prog=f"raylearn {name}",
        description=description,
        epilog=f"examples:{examples}",
        formatter_class=argparse.RawDescriptionHelpFormatter,
    )


def at_least(lowest: int) -> Callable[[str], int]:
    def whole_number(text: str) -> int:
        try:
            if (number := float(text)) >= lowest and number.is_integer():
                return int(number)
        except ValueError:
            pass
        raise argparse.ArgumentTypeError(f"should be a whole number of at least {lowest}, got {text!r}")

    return whole_number


def exit_status(action: Callable[[], None]) -> int:
    """0 done, 2 the input is wrong, 1 the run failed, 128 + n after signal n."""
    try:
        action()
        sys.stdout.flush()
    except (InputError, TrainingError, EnvError) as error:
        with suppress(OSError):
            print(f"error: {error}", file=sys.stderr)
        return 2 if isinstance(error, InputError) else 1
    except KeyboardInterrupt as interruption:
        return 128 + getattr(interruption, "number", signal.SIGINT)
    except BrokenPipeError:  # as under `| head`; Python would try to flush once more at exit
        os.dup2(os.open(os.devnull, os.O_WRONLY), sys.stdout.fileno())
        return 128 + signal.SIGPIPE
    return 0
