"""The entry point of the `hwprof` command and of `python -m hwprof`."""

import gc
import signal

# Python looks for cycles after each 700 new objects, which takes a twentieth of the time of a short command.
_OBJECTS_PER_COLLECTION = 50_000


def main() -> None:
    """Loads the command line and runs it."""
    # There is nothing to save while the commands load, so Ctrl-C may end the program at once, without a traceback.
    if signal.getsignal(signal.SIGINT) is signal.default_int_handler:
        signal.signal(signal.SIGINT, signal.SIG_DFL)
    gc.set_threshold(_OBJECTS_PER_COLLECTION)
    from hwprof import cli

    try:
        cli.main()
    finally:
        gc.freeze()  # Spares Python a last search for cycles, in memory that the system takes back anyway.


if __name__ == "__main__":
    main()
