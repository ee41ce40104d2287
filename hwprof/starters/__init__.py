"""The predictors that come with hwprof. `benchmarks/build_starters.py` writes them."""

from pathlib import Path

_FOLDER = Path(__file__).parent


def starter_names() -> list[str]:
    """Returns the names by which `--device` chooses a starter, sorted."""
    return sorted(path.stem for path in _FOLDER.glob("*.json"))


def starter_path(name: str) -> Path:
    """Returns the predictor file of the starter with this name."""
    return _FOLDER / f"{name}.json"
