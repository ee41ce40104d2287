"""Small reports in the formats of vendors' tools, a model for them, and what importing them stored."""

import json
from pathlib import Path

from support import parse, save, stored

# benchmark_app's counters for `conv_model`. Its field is the convolution's time.
COUNTERS = """layerName;execStatus;layerType;execType;realTime (ms);cpuTime (ms);
x;NOT_RUN;Input;NONE;0.0;0.0;
relu;OPTIMIZED_OUT;ReLU;<none>;0.0;0.0;
<Extra>;EXECUTED;<Extra>;Convert;0.125;0.0;
conv,conv/WithoutBiases;Status.EXECUTED;Convolution;MyriadXHwOp;{};0.0;
Total;;;;0;0.0;

"""
# benchmark_app's run summary. Its fields are the API, the batch size, and the row of results.
SUMMARY = "Configuration setup\nAPI;{}\nbatch size;{}\nnumber of parallel infer requests;2\n\nExecution results\n{}\n"


def write(name, text):
    Path(name).write_text(text if isinstance(text, str) else json.dumps(text))
    return name


def kernel_times(record):
    return {kernel.nodes: kernel.timing.latency_ms for kernel in record.kernels if kernel.timing}


def only_record():
    ((_, record),) = stored()
    return record


def save_branched_model():
    text = """(float[1,4,8,8] x) => (y) {
        ["/a/Conv"] a = Conv(x, wide) ["/a/Relu"] r = Relu(a) ["/b/Conv"] b = Conv(x, narrow)
        ["/Concat"] c = Concat<axis=1>(r, b) ["/act/Sigmoid"] s = Sigmoid(c) ["/act/Tanh"] y = Tanh(s)
    }"""
    return save(parse(text, wide=(12, 4, 1, 1), narrow=(4, 4, 1, 1)))
