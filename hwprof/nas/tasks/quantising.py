"""Static int8 quantisation with ONNX Runtime."""

import logging
from collections.abc import Iterable, Mapping, Sequence

import numpy as np
import onnx
import onnx.version_converter

from hwprof.errors import HwprofError
from hwprof.graph.onnx_io.runtime import quiet_onnxruntime
from hwprof.scratch import scratch_folder

# The first opset with a scale for each channel.
_PER_CHANNEL_OPSET = 13


class QuantisingError(HwprofError):
    """The quantiser failed on a model."""


def quantise(
    model: onnx.ModelProto, calls: Iterable[Mapping[str, np.ndarray]], left_in_floats: Sequence[str] = ()
) -> onnx.ModelProto:
    """Returns a model in int8, with the ranges that the inputs in `calls` give. `left_in_floats` names nodes."""
    quiet_onnxruntime()
    from onnxruntime import quantization

    remaining = iter(calls)

    class Reader(quantization.CalibrationDataReader):
        def get_next(self) -> Mapping[str, np.ndarray] | None:
            return next(remaining, None)

    logging.disable(logging.WARNING)  # The quantiser logs advice for its direct users.
    try:
        if any(not opset.domain and opset.version < _PER_CHANNEL_OPSET for opset in model.opset_import):
            model = onnx.version_converter.convert_version(model, _PER_CHANNEL_OPSET)
        with scratch_folder() as scratch:
            onnx.save(model, scratch / "float.onnx")
            # Full 8-bit weights can overflow the 16-bit sums of CPUs without VNNI.
            quantization.quantize_static(
                scratch / "float.onnx",
                scratch / "int8.onnx",
                Reader(),
                per_channel=True,
                reduce_range=True,
                nodes_to_exclude=list(left_in_floats),
            )
            return onnx.load(scratch / "int8.onnx")
    except Exception as error:  # The quantiser's errors share no narrower class.
        raise QuantisingError(f"ONNX Runtime could not quantise it ({' '.join(str(error).split())}).") from error
    finally:
        logging.disable(logging.NOTSET)
