"""The names of the refinement steps. It loads no image library, since help texts and files name them."""

from dataclasses import dataclass

from hwprof.errors import InputError

# In running order. These read the scores of all disparities, which a device must then hand over.
SCORE_STEPS = ("ca", "sgm", "subpixel", "lrcsgm")
MAP_STEPS = ("median", "bilateral", "binomial", "sharpen", "diffusion")
NONE = "none"
DEFAULT = "sgm,subpixel,lrcsgm"
DEFAULT_WITHOUT_SCORES = "median"


@dataclass(frozen=True)
class Refinement:
    steps: tuple[str, ...]

    @classmethod
    def parse(cls, text: str) -> "Refinement":
        """Steps on the scores come first, in their own order. Those on the map run in the order given."""
        names = text.lower().replace(",", " ").replace("+", " ").split()
        if names == [NONE]:
            return cls(())
        if not names or set(names) - {*SCORE_STEPS, *MAP_STEPS}:
            choices = ", ".join((*SCORE_STEPS, *MAP_STEPS))
            raise InputError(f"{text!r} is no refinement. Give --refine {NONE}, or a list with commas from: {choices}.")
        return cls((*(name for name in SCORE_STEPS if name in names), *(name for name in names if name in MAP_STEPS)))

    def __str__(self) -> str:
        return ",".join(self.steps) or NONE

    @property
    def needing_scores(self) -> list[str]:
        return [step for step in self.steps if step in SCORE_STEPS]
