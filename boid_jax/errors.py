"""The error for a user's mistake, and how the commands show it."""

import argparse
import contextlib
import errno
import logging
import os
import sys
import traceback
import urllib.parse
from collections.abc import Iterator
from typing import NoReturn

from boid_jax.terminal import printable

_BUCKET_CLIENT = "gcsfs"
_UNAUTHORISED = 401  # HTTP's status

# Exit statuses. The last two are what a shell reports for a program that the signal has killed.
_EXIT_MISTAKE = 2
_EXIT_INTERRUPTED = 130
_EXIT_BROKEN_PIPE = 141


class UserError(ValueError):
    """Something that the user can put right. The message says what, and where."""


class Parser(argparse.ArgumentParser):
    """A parser whose errors spell out the control characters in the arguments that they quote."""

    def error(self, message: str) -> NoReturn:
        super().error(printable(message))


class _PrintableFormatter(logging.Formatter):
    """Spells out control characters, which a file's or a preset's name may hold."""

    def format(self, record: logging.LogRecord) -> str:
        return printable(super().format(record))


@contextlib.contextmanager
def command_line() -> Iterator[None]:
    """Run a command's body with the package's log on standard error.

    A user's mistake, a failed file or bucket, a closed pipe and Ctrl-C each end the process with an
    exit status and no traceback. Any other exception is a bug, and passes through.
    """
    log = logging.getLogger("boid_jax")
    former_level = log.level
    handler = logging.StreamHandler()
    handler.setFormatter(_PrintableFormatter())
    log.addHandler(handler)
    log.setLevel(logging.INFO)
    log.propagate = False
    logging.getLogger(_BUCKET_CLIENT).addFilter(_has_no_traceback)
    try:
        yield
        sys.stdout.flush()
    except BrokenPipeError:
        # Python flushes standard output once more on exit, which would fail again.
        os.dup2(os.open(os.devnull, os.O_WRONLY), sys.stdout.fileno())
        sys.exit(_EXIT_BROKEN_PIPE)
    except Exception as error:
        is_expected = isinstance(error, UserError | OSError) or _is_from_bucket(error)
        if not is_expected:
            raise
        log.error("error: %s", describe(error))
        sys.exit(_EXIT_MISTAKE)
    except KeyboardInterrupt:
        sys.exit(_EXIT_INTERRUPTED)
    finally:
        log.removeHandler(handler)
        log.setLevel(former_level)
        log.propagate = True
        logging.getLogger(_BUCKET_CLIENT).removeFilter(_has_no_traceback)


def _has_no_traceback(record: logging.LogRecord) -> bool:
    """Whether a log record is free of a traceback. gcsfs logs one for each error that it raises."""
    return not record.exc_info


def describe(error: BaseException) -> str:
    """Return an error's message. For an `OSError`, the message is the file and the cause."""
    if _is_from_bucket(error):
        return _describe_bucket_fault(error)
    if isinstance(error, OSError) and error.strerror:
        cause = "the disk is full" if error.errno == errno.ENOSPC else error.strerror
        return f"{error.filename}: {cause}" if error.filename else cause
    return str(error)


def _is_from_bucket(error: BaseException) -> bool:
    """Whether an error came from a request to a bucket.

    The traceback decides, and not the type: gcsfs passes on the errors of four other libraries.
    """
    if _lacks_bucket_client(error):
        return True
    frames = traceback.walk_tb(error.__traceback__)
    packages = {frame.f_globals.get("__name__", "").partition(".")[0] for frame, _ in frames}
    return _BUCKET_CLIENT in packages


def _lacks_bucket_client(error: BaseException) -> bool:
    """Whether fsspec has failed to import gcsfs."""
    cause = error.__cause__
    return isinstance(cause, ModuleNotFoundError) and cause.name == _BUCKET_CLIENT


def _describe_bucket_fault(error: BaseException) -> str:
    """Say what went wrong with a bucket, and what the user can do."""
    if _lacks_bucket_client(error):
        return "a gs:// path needs gcsfs; run `pip install gcsfs`"
    unquoted = urllib.parse.unquote(str(error))  # The message may hold a path as part of a URL.
    one_line = " ".join(unquoted.split())
    reason = one_line or type(error).__name__
    if isinstance(error, FileNotFoundError):
        return f"{reason}: no such bucket, or no such file in it"
    refused = getattr(error, "code", None) == _UNAUTHORISED or reason.startswith("Forbidden")
    if refused or type(error).__module__.startswith("google.auth"):
        return (
            f"the bucket refused access ({reason}). Log in with `gcloud auth application-default "
            "login`, as an account that may use it"
        )
    return f"a request to the bucket failed ({reason}). If the fault passes, repeat the command"
