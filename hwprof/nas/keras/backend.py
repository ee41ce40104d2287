"""Chooses the library that Keras trains with, and tells which hardware that uses."""

import os
import shutil
import sys
from importlib import import_module
from importlib.util import find_spec

from hwprof.cores import keep_to_usable_cores
from hwprof.errors import InputError
from hwprof.extras import require_extra

# In the order of preference.
_BACKENDS = ("tensorflow", "torch", "jax")


def choose_backend() -> None:
    """Sets Keras's back end, and checks that all that training needs is installed. Call it before importing Keras.

    The back end is KERAS_BACKEND if that is set, else PyTorch if that sees a GPU, else the first that is installed.
    """
    installed = [name for name in _BACKENDS if find_spec(name)]
    preferred = installed[0] if installed else _BACKENDS[0]
    chosen = os.environ.get("KERAS_BACKEND")
    if chosen and chosen not in _BACKENDS:
        raise InputError(
            f"Keras cannot train with KERAS_BACKEND={chosen}. Unset it, or choose from: {', '.join(_BACKENDS)}."
        )
    require_extra("nas", "keras", "cv2", chosen or preferred)
    keep_to_usable_cores()
    if not chosen and "keras" not in sys.modules:
        torch_has_gpu = "torch" in installed and _has_nvidia_driver() and _sees_gpu("torch")
        os.environ["KERAS_BACKEND"] = "torch" if torch_has_gpu else preferred


def training_hardware() -> tuple[str, list[str]]:
    """Returns where Keras trains, like "CPU (tensorflow)", and a warning if that leaves a GPU idle."""
    from hwprof.graph.keras_io import keras

    backend = keras.backend.backend()
    if _sees_gpu(backend):
        return f"GPU ({backend})", []
    warnings = []
    if _has_nvidia_driver():
        warnings.append(
            f"This machine has an NVIDIA driver, but {backend} sees no GPU, so the CPU trained. "
            "Install PyTorch with CUDA (pip install '.[gpu]' in a clone), and leave KERAS_BACKEND unset."
        )
    return f"CPU ({backend})", warnings


def _has_nvidia_driver() -> bool:
    return shutil.which("nvidia-smi") is not None


def _sees_gpu(backend: str) -> bool:
    library = import_module(backend)
    if backend == "torch":
        return bool(library.cuda.is_available() or library.backends.mps.is_available())
    if backend == "tensorflow":
        return bool(library.config.list_physical_devices("GPU"))
    return library.default_backend() == "gpu"
