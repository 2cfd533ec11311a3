"""Errors that reach the user as a sentence or two, with no traceback."""


class CatdogError(Exception):
    """The work failed. The message names the cause and the fix."""

    exit_status = 1


class InputError(CatdogError):
    """The options or the files given cannot be used."""

    exit_status = 2


class RetryableError(CatdogError):
    """A fault of the machine, such as a full disk, stopped the work, which can be resumed."""


def get_error_details(error: CatdogError) -> str:
    """What belongs in a log, such as a worker's traceback."""
    return "\n".join(getattr(error, "__notes__", []))
