"""Reads what Intel's Myriad compiler writes: the blob, and the picture of its final stages."""

import re
import struct
from typing import Dict, List

# The stick has 512 MB, of which the firmware takes a part that Intel does not state.
STICK_BYTES = 450 * 10**6
# A blob starts with an ELF header. Its own header of 32-bit words follows, with these sizes in bytes among them.
ELF_HEADER_BYTES = 52
HEADER_FORMAT = "<11I"
BLOB_SIZE_WORD = 1
INPUTS_SIZE_WORD = 7
OUTPUTS_SIZE_WORD = 8
SCRATCH_SIZE_WORD = 10
# With one stream, the plugin asks for two buffers in each direction.
BUFFERS = 2
# A stage's label in the picture: its place in the running order, and the name of its layer if it has one.
STAGE = re.compile(r'label="\[(\d+) / \d+\] Stage .*?\\ltype = \w+\\l(?:origLayer = \[\\l +name = (.*?)\\l)?')


def memory_needs(blob: bytes) -> Dict[str, int]:
    """Returns the bytes of the stick's memory that a blob needs, by use. The compiler never checks that they fit."""
    words = struct.unpack_from(HEADER_FORMAT, blob, ELF_HEADER_BYTES)
    return {
        "scratch": words[SCRATCH_SIZE_WORD],
        "blob": words[BLOB_SIZE_WORD],
        "buffers": BUFFERS * (words[INPUTS_SIZE_WORD] + words[OUTPUTS_SIZE_WORD]),
    }


def executed_layers(dot: str) -> List[str]:
    """Returns the layers that keep a stage, in running order, from the picture in Graphviz's format.

    A stage without a layer has an empty name, as in the counters.
    """
    stages = sorted(((int(order), layer) for order, layer in STAGE.findall(dot)), key=lambda stage: stage[0])
    return list(dict.fromkeys(layer for _, layer in stages))
