"""Ctrl-C and SIGTERM end a command, whatever code they fall into.

Python drops what is raised in a finaliser, and Keras runs thousands of those. Libraries also swallow an interrupt, or
turn it into an ImportError, while they load.
"""

import _thread
import signal
import sys
import threading
from collections.abc import Iterator
from contextlib import contextmanager

_pending = threading.Event()


class _Stop(KeyboardInterrupt):
    def __del__(self) -> None:
        """One that is thrown away before it has ended the command comes again."""
        if _pending.is_set():
            threading.Timer(0.01, _thread.interrupt_main, [signal.SIGTERM]).start()


def _stop(*_: object) -> None:
    _pending.set()
    raise _Stop


def _report_unless_a_stop(lost: "sys.UnraisableHookArgs") -> None:
    if lost.exc_type is not _Stop:
        sys.__unraisablehook__(lost)


@contextmanager
def stopping_on_signals() -> Iterator[None]:
    sys.unraisablehook = _report_unless_a_stop
    signal.signal(signal.SIGTERM, _stop)  # A scheduler's stop saves work as Ctrl-C does.
    if signal.getsignal(signal.SIGINT) != signal.SIG_IGN:  # As it is in a shell's background jobs.
        signal.signal(signal.SIGINT, _stop)
    try:
        yield
    finally:
        _pending.clear()


@contextmanager
def stops_as_interrupts() -> Iterator[None]:
    """An error that follows a stop is that stop in disguise."""
    try:
        yield
    except Exception as error:
        if _pending.is_set():
            raise KeyboardInterrupt from error
        raise
    finally:
        _pending.clear()
