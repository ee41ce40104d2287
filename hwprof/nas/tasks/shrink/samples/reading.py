"""Opens `--data` for shrinking, and turns it into calls of the model."""

import hashlib
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from pathlib import Path

import numpy as np
import onnx

from hwprof.data.labelled_images import cifar
from hwprof.data.labelled_images.arrays import as_pixels
from hwprof.data.labelled_images.images import Images
from hwprof.errors import InputError
from hwprof.graph.graph import Tensor
from hwprof.graph.onnx_io.inputs import DynamicSizesError, array_of, declared_inputs, settle_inputs
from hwprof.graph.sizes import GivenShapes, GivenValues, format_sizes
from hwprof.nas.tasks.classification.scaling import SCALING_CHOICES, Scaling
from hwprof.nas.tasks.shrink.samples import arrays
from hwprof.nas.tasks.shrink.samples.images import ImageInput, image_files, read_pixels
from hwprof.nas.tasks.shrink.surgery.model import Arrays

FEWEST_INPUTS = 32
_FEWEST_CALLS = 8
# Of more data than this, a random part is used.
_MOST_INPUTS = 5000
_MOST_BYTES = 2 << 30
_LAYOUTS = (
    "Give --data an .npz with an array for each of the model's inputs, an .npy, a folder of those, "
    "or images with --scaling."
)


@dataclass(frozen=True, eq=False)
class Samples:
    """Different inputs of a model, in random order.

    Attributes:
        inputs: For each of the model's inputs, an array whose first axis counts calls.
        labels: For each call, the class of each entry of its batch, if those are known.
        classes: How many classes there are, if the labels came from names and so say nothing without that number.
        has_other_labels: Whether the data had labels that are not one class for each input.
    """

    inputs: Arrays
    labels: np.ndarray | None = None
    classes: int | None = None
    has_other_labels: bool = False

    def __len__(self) -> int:
        return len(next(iter(self.inputs.values())))

    def __getitem__(self, calls: slice) -> "Samples":
        inputs = {name: values[calls] for name, values in self.inputs.items()}
        return replace(self, inputs=inputs, labels=None if self.labels is None else self.labels[calls])

    @property
    def first_call(self) -> Arrays:
        return {name: values[0, ...] for name, values in self.inputs.items()}

    @property
    def checksum(self) -> str:
        checksum = hashlib.sha256()
        for values in self.inputs.values():
            checksum.update(np.ascontiguousarray(values).data)
        return checksum.hexdigest()[:8]


def read_samples(
    path: Path, model: onnx.ModelProto, shapes: GivenShapes, values: GivenValues, scaling: Scaling | None
) -> Samples:
    """Returns the inputs in a file or a folder: images if there is a `scaling`, and otherwise prepared arrays."""
    if not path.exists():
        raise InputError(f"There is no {path}. {_LAYOUTS}")
    classes = None
    if scaling:
        tensors, _ = settle_inputs(model, shapes, values)
        found, labels, classes = _read_images(path, tensors, scaling)
    else:
        found, labels = _read_arrays(path, [name for name in declared_inputs(model) if name not in values])
        tensors = _settled(model, shapes, values, found, path)
    fed = [tensor for tensor in tensors if tensor.name in found]
    entries = {tensor.name: _entries(found[tensor.name], tensor, path) for tensor in fed}
    counts = {len(array) for array in entries.values()}
    if len(counts) > 1:
        sizes = ", ".join(f"{len(array)} of {name!r}" for name, array in entries.items())
        raise InputError(f"{path} has {sizes}. Save the same number of each.")

    batch = 1 if entries[fed[0].name].shape[1:] == fed[0].shape else fed[0].shape[0]
    chosen = _choose(entries, batch, path)
    calls = len(chosen) // batch
    inputs = {
        tensor.name: np.broadcast_to(array_of(tensor), (calls, *tensor.shape)) for tensor in tensors if tensor.values
    }
    for tensor in fed:
        inputs[tensor.name] = _as_type(entries[tensor.name][chosen], tensor, path).reshape(calls, *tensor.shape)
    if labels is not None and labels.dtype.kind in "iu" and labels.size == counts.pop():
        return Samples(inputs, labels.ravel()[chosen].reshape(calls, batch), classes)
    return Samples(inputs, has_other_labels=labels is not None)


def _read_arrays(path: Path, names: Sequence[str]) -> tuple[dict[str, np.ndarray], np.ndarray | None]:
    if not names:
        raise InputError("Every input of the model has a --value, so none is left for --data. Leave one out.")
    if path.is_file() and path.suffix.lower() in arrays.SUFFIXES:
        return arrays.read_file(path, names)
    files = arrays.array_files(path) if path.is_dir() else []
    if len(files) == 1:
        return arrays.read_file(files[0], names)
    if files:
        most = min(_MOST_INPUTS, _MOST_BYTES // max(files[0].stat().st_size, 1))
        return arrays.read_files([files[index] for index in _some_of(len(files), most)], names)
    if path.is_dir() and image_files(path):
        raise InputError(f"{path} holds images, so the model's --scaling is needed. Choose from: {SCALING_CHOICES}.")
    raise InputError(f"{path} holds no arrays. {_LAYOUTS}")


def _read_images(
    path: Path, tensors: Sequence[Tensor], scaling: Scaling
) -> tuple[dict[str, np.ndarray], np.ndarray | None, int | None]:
    """Returns the scaled images by the input's name, their labels, and the number of classes if those have names."""
    image = ImageInput.among({tensor.name: tensor.shape for tensor in tensors})
    if image is None:
        raise InputError("--scaling is for a model that takes one grey or RGB image. Give --data prepared arrays.")
    most = min(_MOST_INPUTS, _MOST_BYTES // Tensor("", image.shape[1:]).bytes)
    classes = None
    labels: np.ndarray | None
    if files := image_files(path) if path.is_dir() else []:
        names, labels = np.unique([file.parent.name for file in files], return_inverse=True)
        count = len(files)
        chosen = _some_of(count, most)
        pixels = read_pixels([files[index] for index in chosen], image.frame)
        classes = len(names)
    else:
        pixels, labels = _read_pixel_arrays(path, image.name)
        count = len(pixels)
        chosen = _some_of(count, most)
        pixels = Images(pixels[chosen], chosen).at(image.frame).pixels
    if labels is not None:
        # Labels that are not one for each image must not fit the chosen images by chance.
        labels = labels.ravel()[chosen] if labels.size == count else np.empty(0)
    labels = None if classes == 1 else labels
    return {image.name: image.from_pixels(pixels, scaling)}, labels, classes


def _read_pixel_arrays(path: Path, name: str) -> tuple[np.ndarray, np.ndarray | None]:
    """Returns the images in a file of arrays or in CIFAR's files, with any labels."""
    if path.suffix.lower() in arrays.SUFFIXES:
        found, labels = arrays.read_file(path, [name])
        pixels = as_pixels(found[name], f"With --scaling, --data must be images, but {path}")
        return pixels, labels
    if data := cifar.read(path):
        return data.training.pixels, data.training.labels
    raise InputError(f"{path} holds no images. For prepared arrays, leave out --scaling.")


def _some_of(count: int, most: int) -> np.ndarray:
    return np.sort(np.random.default_rng(0).permutation(count)[:most])


def _settled(
    model: onnx.ModelProto, shapes: GivenShapes, values: GivenValues, found: Mapping[str, np.ndarray], path: Path
) -> list[Tensor]:
    """Returns the model's inputs. Sizes that neither its file nor `shapes` gives are the data's."""
    try:
        return settle_inputs(model, shapes, values)[0]
    except DynamicSizesError:
        from_data = {}
        for name, declared in declared_inputs(model).items():
            dims = declared.shape.dim
            if name in found and name not in shapes and 0 < len(dims) <= found[name].ndim:
                sizes = (1, *found[name].shape[1:])[-len(dims) :]
                from_data[name] = [
                    shapes.get(dim.dim_param) or max(dim.dim_value, 0) or size
                    for dim, size in zip(dims, sizes, strict=True)
                ]
    whole_shapes = {name: np.hstack(sizes).tolist() for name, sizes in from_data.items()}
    return settle_inputs(model, {**shapes, **whole_shapes}, values)[0]


def _entries(array: np.ndarray, tensor: Tensor, path: Path) -> np.ndarray:
    """Returns an array whose first axis counts inputs. Each is one entry of the tensor's batch, or the whole tensor."""
    if array.ndim and array.shape[1:] in (tensor.shape, tensor.shape[1:]):
        return array
    if array.ndim > 2 and array.shape[2:] == tensor.shape[1:]:
        return array.reshape(-1, *tensor.shape[1:])
    wanted = format_sizes(tensor.shape[1:] or tensor.shape)
    cure = f"Save it as Nx{wanted}, prepared as the model takes it"
    if ImageInput.among({tensor.name: tensor.shape}):
        cure += "; or for images of any size and layout, give --scaling"
    raise InputError(f"{path} has the shape {format_sizes(array.shape)} for the input {tensor.name!r}. {cure}.")


def _as_type(array: np.ndarray, tensor: Tensor, path: Path) -> np.ndarray:
    what = f"The data for {tensor.name!r} in {path}"
    if array.dtype.kind not in "biuf":
        raise InputError(f"{what} is not numbers. Save it as the model takes it, text as token ids.")
    if array.dtype == np.uint8 and "float" in tensor.dtype and ImageInput.among({tensor.name: tensor.shape}):
        raise InputError(f"{what} is bytes, so the model's --scaling is needed. Choose from: {SCALING_CHOICES}.")
    with np.errstate(all="ignore"):
        converted = np.ascontiguousarray(array, tensor.dtype)
    if not np.isfinite(array).all() or not np.isfinite(converted).all():
        raise InputError(f"{what} has values that are not finite. Leave those inputs out.")
    if "float" not in tensor.dtype and not np.allclose(converted, array, rtol=0, atol=1e-3):
        raise InputError(f"{what} does not fit the type {tensor.dtype}. Save it as the model takes it.")
    return converted


def _choose(entries: Arrays, batch: int, path: Path) -> np.ndarray:
    """Returns the indices of different inputs for whole calls. A repeat could be both repaired on and scored on."""
    count = len(next(iter(entries.values())))
    most = min(_MOST_INPUTS, _MOST_BYTES // max(sum(array[:1].nbytes for array in entries.values()), 1))
    first_with: dict[bytes, int] = {}
    for index in np.random.default_rng(0).permutation(count)[:most]:
        digest = hashlib.sha256(b"".join(array[index].tobytes() for array in entries.values())).digest()
        first_with.setdefault(digest, index)
    needed = max(FEWEST_INPUTS, _FEWEST_CALLS * batch)
    if len(first_with) < needed:
        raise InputError(
            f"{path} gives {len(first_with)} different inputs, and shrinking needs at least {needed}. "
            "Give a few hundred real ones, or more."
        )
    return np.array(list(first_with.values())[: len(first_with) // batch * batch])
