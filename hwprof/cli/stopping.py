"""Makes Ctrl-C and SIGTERM end a command, whatever code they interrupt.

Python drops what is raised in a finaliser, and Keras runs thousands of those. Libraries also swallow an interrupt, or
turn it into an ImportError, while they load.
"""

import _thread
import signal
import sys
import threading
from collections.abc import Iterator
from contextlib import contextmanager

_RETRY_DELAY_S = 0.01
# Set from the arrival of a signal until it has ended the command.
_pending = threading.Event()


class _Stop(KeyboardInterrupt):
    """An interrupt that is raised again if it is discarded before it has ended the command."""

    def __del__(self) -> None:
        if _pending.is_set():
            threading.Timer(_RETRY_DELAY_S, _thread.interrupt_main, [signal.SIGTERM]).start()


def _stop(*_: object) -> None:
    _pending.set()
    raise _Stop


def _report_unless_a_stop(lost: "sys.UnraisableHookArgs") -> None:
    """Reports an exception from a finaliser as Python would, unless it is a stop, which will be raised again."""
    if lost.exc_type is not _Stop:
        sys.__unraisablehook__(lost)


@contextmanager
def stopping_on_signals() -> Iterator[None]:
    """Installs handlers that turn Ctrl-C and SIGTERM into a `KeyboardInterrupt` which cannot be lost."""
    sys.unraisablehook = _report_unless_a_stop
    signal.signal(signal.SIGTERM, _stop)  # A scheduler's stop saves work as Ctrl-C does.
    if signal.getsignal(signal.SIGINT) != signal.SIG_IGN:  # A shell's background jobs ignore it.
        signal.signal(signal.SIGINT, _stop)
    try:
        yield
    finally:
        _pending.clear()


@contextmanager
def stops_as_interrupts() -> Iterator[None]:
    """Turns any error that follows a stop signal into a `KeyboardInterrupt`, since the signal caused it."""
    try:
        yield
    except Exception as error:
        if _pending.is_set():
            raise KeyboardInterrupt from error
        raise
    finally:
        _pending.clear()
