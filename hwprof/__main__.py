"""The entry point of the `hwprof` command and of `python -m hwprof`."""

import signal


def main() -> None:
    """Loads the command line and runs it."""
    # There is nothing to save while the commands load, so Ctrl-C may end the program at once, without a traceback.
    if signal.getsignal(signal.SIGINT) is signal.default_int_handler:
        signal.signal(signal.SIGINT, signal.SIG_DFL)
    from hwprof import cli

    cli.main()


if __name__ == "__main__":
    main()
