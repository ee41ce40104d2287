"""Chooses the library that Keras trains with."""

import os
import shutil
import sys
from importlib import import_module
from importlib.util import find_spec

from hwprof.cores import keep_to_usable_cores
from hwprof.errors import InputError
from hwprof.extras import require_extra

_BACKENDS = ("tensorflow", "torch", "jax")


def choose_backend() -> None:
    """KERAS_BACKEND if it is set, else PyTorch if that sees a GPU, else the first that is installed."""
    installed = [name for name in _BACKENDS if find_spec(name)] or [_BACKENDS[0]]
    chosen = os.environ.get("KERAS_BACKEND")
    if chosen and chosen not in _BACKENDS:
        raise InputError(
            f"Keras cannot train with KERAS_BACKEND={chosen}. Unset it, or choose from: {', '.join(_BACKENDS)}."
        )
    require_extra("nas", "keras", "cv2", chosen or installed[0])
    keep_to_usable_cores()
    if not chosen and "keras" not in sys.modules:
        torch_has_gpu = "torch" in installed and _has_nvidia_driver() and _sees_gpu("torch")
        os.environ["KERAS_BACKEND"] = "torch" if torch_has_gpu else installed[0]


def training_hardware() -> tuple[str, list[str]]:
    """Where Keras trains, and a warning if it leaves a GPU idle."""
    from hwprof.graph.keras_io import keras

    backend = keras.backend.backend()
    if _sees_gpu(backend):
        return f"GPU ({backend})", []
    idle = (
        f"This machine has an NVIDIA driver, but {backend} sees no GPU, so the CPU trained. "
        "Install PyTorch with CUDA (pip install '.[gpu]' in a clone), and leave KERAS_BACKEND unset."
    )
    return f"CPU ({backend})", [idle] * _has_nvidia_driver()


def _has_nvidia_driver() -> bool:
    return shutil.which("nvidia-smi") is not None


def _sees_gpu(backend: str) -> bool:
    library = import_module(backend)
    if backend == "torch":
        return bool(library.cuda.is_available() or library.backends.mps.is_available())
    return (
        bool(library.config.list_physical_devices("GPU"))
        if backend == "tensorflow"
        else library.default_backend() == "gpu"
    )
