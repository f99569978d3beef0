"""The error for a user's mistake, and how the commands show it."""

import argparse
import contextlib
import errno
import logging
import os
import sys
from collections.abc import Iterator
from typing import NoReturn

from boid_jax.terminal import printable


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
    """Log to standard error, and end on a mistake, a closed pipe or Ctrl-C with no traceback."""
    log = logging.getLogger("boid_jax")
    handler, level = logging.StreamHandler(), log.level
    handler.setFormatter(_PrintableFormatter())
    log.addHandler(handler)
    log.setLevel(logging.INFO)
    log.propagate = False
    try:
        yield
        sys.stdout.flush()
    except BrokenPipeError:
        # Python flushes standard output once more on exit, which would fail again.
        os.dup2(os.open(os.devnull, os.O_WRONLY), sys.stdout.fileno())
        sys.exit(141)
    except (UserError, OSError) as error:
        log.error("error: %s", describe(error))
        sys.exit(2)
    except KeyboardInterrupt:
        sys.exit(130)
    finally:
        log.removeHandler(handler)
        log.setLevel(level)
        log.propagate = True


def describe(error: Exception) -> str:
    """Return an error's message. That of an `OSError` is its file and its cause."""
    if not isinstance(error, OSError) or not error.strerror:
        return str(error)
    cause = "the disk is full" if error.errno == errno.ENOSPC else error.strerror
    return f"{error.filename}: {cause}" if error.filename else cause
