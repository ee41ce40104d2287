"""Saves figures."""

from pathlib import Path

from matplotlib.figure import Figure

from hwprof.workdir import replacing


def save(figure: Figure, path: Path, dpi: int = 110) -> None:
    with replacing(path) as draft:
        figure.savefig(draft, dpi=dpi)
