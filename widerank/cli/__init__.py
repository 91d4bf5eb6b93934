"""The `widerank` command. Each command imports what it needs when it runs, so that all start quickly."""

import errno
import signal
import sys
from typing import NoReturn

import typer

from widerank.cli import feedback, modelling, scoring, serving, versions
from widerank.cli.common import MISTAKE, REFUSED
from widerank_core.errors import Refused, WiderankError

app = typer.Typer(
    help="From a click log to a live ranking service.",
    no_args_is_help=True,
    add_completion=False,
    pretty_exceptions_enable=False,
    rich_markup_mode=None,
)
for group in (modelling, scoring, serving, versions, feedback):
    app.add_typer(group.commands)


class _Interrupted(BaseException):
    """Typer would swallow a KeyboardInterrupt without a word."""


def main() -> None:
    def interrupt(number: int, _: object) -> NoReturn:
        raise _Interrupted(number)

    signal.signal(signal.SIGINT, interrupt)
    signal.signal(signal.SIGTERM, interrupt)
    if signal.getsignal(signal.SIGHUP) != signal.SIG_IGN:  # As under nohup.
        signal.signal(signal.SIGHUP, interrupt)
    run(sys.argv[1:])


def run(arguments: list[str]) -> None:
    """Always ends in SystemExit."""
    try:
        app(arguments, prog_name="widerank")
    except _Interrupted as interruption:
        _fail("Interrupted.", 128 + interruption.args[0])
    except WiderankError as error:
        _fail(f"Error: {error}", REFUSED if isinstance(error, Refused) else MISTAKE)
    except OSError as error:
        place = f"{error.filename}: " if error.filename else ""
        advice = (
            ". Free some disk space, then run it again" if error.errno in (errno.ENOSPC, errno.EDQUOT) else ""
        )
        _fail(f"Error: {place}{error.strerror or error}{advice}", MISTAKE)
    except MemoryError:
        _fail("Error: out of memory", MISTAKE)


def _fail(message: str, status: int) -> NoReturn:
    print(message, file=sys.stderr)
    sys.exit(status)
