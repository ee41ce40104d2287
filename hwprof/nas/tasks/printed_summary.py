"""The plain data in which a task's result gives its text for the command line."""

from hwprof.tables import Table

# Lines and tables, in the order in which they are printed.
Summary = list[str | Table]


def training_line(architecture: str, hardware: str, *, updates: int, resumed: int) -> str:
    """Returns the line that the summary of every task's training begins with."""
    before_checkpoint = f", {resumed} of them before the checkpoint" if resumed else ""
    return f"Trained {architecture} on the {hardware}, for {updates} updates{before_checkpoint}."
