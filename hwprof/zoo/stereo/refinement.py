"""The names of the refinement steps, and the parser of --refine.

It loads no image library, since help texts and model files name the steps.
"""

from dataclasses import dataclass

from hwprof.errors import InputError

# The steps that read the scores of all disparities, which a device must then hand over. They run in this order.
SCORE_STEPS = ("ca", "sgm", "subpixel", "lrcsgm", "refill")
# The steps that need only the disparity map.
MAP_STEPS = ("median", "bilateral", "binomial", "sharpen", "diffusion")
DEFAULT_REFINEMENT = "sgm,subpixel,lrcsgm"
# The default for a model that cannot give its scores.
DEFAULT_WITHOUT_SCORES = "median"
_NO_STEPS = "none"


@dataclass(frozen=True)
class Refinement:
    """The steps that turn a network's output into a better disparity map, in running order."""

    steps: tuple[str, ...]

    @classmethod
    def parse(cls, text: str) -> "Refinement":
        """Returns the refinement that --refine gives.

        The steps on the scores come first, in their fixed order. Those on the map follow in the order given.
        """
        names = text.lower().replace(",", " ").replace("+", " ").split()
        if names == [_NO_STEPS]:
            return cls(())
        known = (*SCORE_STEPS, *MAP_STEPS)
        if not names or any(name not in known for name in names):
            raise InputError(
                f"{text!r} is no refinement. Give --refine {_NO_STEPS}, or a list with commas from: {', '.join(known)}."
            )
        if "refill" in names and "lrcsgm" not in names:
            raise InputError("The step refill works on the pixels that lrcsgm rejects. Add lrcsgm to --refine.")
        on_scores = [name for name in SCORE_STEPS if name in names]
        on_map = [name for name in names if name in MAP_STEPS]
        return cls((*on_scores, *on_map))

    def __str__(self) -> str:
        return ",".join(self.steps) or _NO_STEPS

    @property
    def score_steps(self) -> list[str]:
        """Those of the steps that need the scores of all disparities."""
        return [step for step in self.steps if step in SCORE_STEPS]
