"""Reads what Intel's Myriad compiler writes: the blob, and the picture of its final stages."""

import re
import struct
from typing import Dict, List

# The stick has 512 MB, of which the firmware takes a part that Intel does not state.
STICK_BYTES = 450 * 10**6
ELF_HEADER_BYTES = 52
# With one stream, the plugin asks for two buffers in each direction.
BUFFERS = 2
STAGE = re.compile(r'label="\[(\d+) / \d+\] Stage .*?\\ltype = \w+\\l(?:origLayer = \[\\l +name = (.*?)\\l)?')


def memory_needs(blob: bytes) -> Dict[str, int]:
    """Bytes of the stick's memory, by use. The compiler itself never compares them with what the stick has."""
    words = struct.unpack_from("<11I", blob, ELF_HEADER_BYTES)
    return {"scratch": words[10], "blob": words[1], "buffers": BUFFERS * (words[7] + words[8])}


def executed_layers(dot: str) -> List[str]:
    """The layers that keep a stage, in running order. A stage without a layer has an empty name, as in the counters."""
    stages = sorted(((int(order), layer) for order, layer in STAGE.findall(dot)), key=lambda stage: stage[0])
    return list(dict.fromkeys(layer for _, layer in stages))
