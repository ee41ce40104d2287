"""A candidate of the shrinking task."""

from typing import NamedTuple

from hwprof.data.labelled_images.images import Frame
from hwprof.graph.sizes import format_sizes


class Form(NamedTuple):
    """The choices that hold for the whole network.

    Attributes:
        frame: The height and width of its input, or None for the original's.
        int8: Whether it is quantised.
    """

    frame: Frame | None = None
    int8: bool = False

    def __str__(self) -> str:
        return f"input={format_sizes(self.frame) if self.frame else 'same'} {'int8' if self.int8 else 'float'}"


class Plan(NamedTuple):
    """What to keep of the original. It is written like `input=96x96 float without=3,5 widths=64,48,128`.

    Attributes:
        form: The input size and the precision.
        dropped: The indices of the residual blocks that are left out, in rising order.
        widths: How many units each group of channels keeps.
    """

    form: Form
    dropped: tuple[int, ...]
    widths: tuple[int, ...]

    def __str__(self) -> str:
        return f"{self.form} without={','.join(map(str, self.dropped))} widths={','.join(map(str, self.widths))}"

    @classmethod
    def parse(cls, text: str) -> "Plan":
        """The inverse of `str`."""
        size, precision, dropped, widths = (word.rpartition("=")[2] for word in text.split())
        height, _, width = size.partition("x")
        form = Form((int(height), int(width)) if width else None, int8=precision == "int8")
        return cls(form, _numbers(dropped), _numbers(widths))


def _numbers(text: str) -> tuple[int, ...]:
    return tuple(int(number) for number in text.split(",") if number)
