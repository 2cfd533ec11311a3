"""The `catdog-tune` command: its subcommands, signal handling and exit statuses."""

import errno
import signal
import sys
from contextlib import suppress
from types import FrameType
from typing import NoReturn

import click

from results.errors import CatdogError
from tuner.cli.commands import data, doctor, inference, reporting, search
from tuner.cli.display import install_display, log_message
from tuner.runtime.backend import claim_process

COMMANDS = [
    reporting.demo,
    reporting.auto,
    search.scratch,
    search.transfer,
    search.search,
    search.status,
    reporting.report,
    reporting.train,
    inference.predict,
    inference.export,
    data.run_inspect,
    data.run_download,
    search.spaces,
    doctor.doctor,
]
TERMINATION_SIGNALS = (signal.SIGINT, signal.SIGTERM, signal.SIGHUP)


class SignalInterrupt(BaseException):
    """Raised with the signal's number. Not an Exception, so it is never recorded as a failure."""


class OrderedGroup(click.Group):
    """Lists commands in the order of registration instead of alphabetically."""

    def list_commands(self, ctx: click.Context) -> list[str]:
        return list(self.commands)


@click.group(
    cls=OrderedGroup, commands=COMMANDS, context_settings={"help_option_names": ["-h", "--help"]}
)
@click.version_option(package_name="catdog-tune")
def cli() -> None:
    """Find a good classifier for your images.

    Begin with `catdog-tune demo`, or `catdog-tune auto --data IMAGES`.
    """


def main() -> None:
    claim_process()
    install_display()
    for number in TERMINATION_SIGNALS:
        # Under nohup, SIGHUP stays ignored.
        if number != signal.SIGHUP or signal.getsignal(number) != signal.SIG_IGN:
            signal.signal(number, _raise_interrupt)
    try:
        cli(prog_name="catdog-tune")
    except SignalInterrupt as interrupt:
        message = "Stopped. Finished work is kept, and the same command resumes."
        _exit_with_message(message, 128 + interrupt.args[0])
    except CatdogError as error:
        _exit_with_message(f"Error: {error}", error.exit_status)
    except OSError as error:
        _exit_with_message(f"Error: {_format_os_error(error)}", 1)


def _raise_interrupt(number: int, _: FrameType | None) -> NoReturn:
    raise SignalInterrupt(number)


def _format_os_error(error: OSError) -> str:
    location = f" ({error.filename})" if error.filename else ""
    if error.errno in (errno.ENOSPC, errno.EDQUOT, errno.EFBIG):
        return (
            f"The disk is full{location}. Free some space, or move the run directory or "
            "CATDOG_CACHE_DIR, and run the same command to resume."
        )
    return f"{error.strerror or error}{location}."


def _exit_with_message(message: str, status: int) -> NoReturn:
    with suppress(OSError):  # the terminal may be closed, or the log's disk full
        log_message(message, "red")
    sys.exit(status)
