"""What Intel's Myriad compiler makes of stereo networks. It needs `hwprof devices --setup ncs2`, and no stick."""

import tempfile
import time
from pathlib import Path
from random import Random

import onnx

import hwprof
from hwprof.graph.onnx_io.writer import to_onnx
from hwprof.graph.weights import random_weights
from hwprof.zoo.stereo.genotype import CONTENT_CNN
from hwprof.zoo.stereo.network import deployed_graph
from hwprof.zoo.stereo.paper_space import PaperSpace


def check(title, graph):
    with tempfile.TemporaryDirectory() as scratch:
        onnx.save(to_onnx(graph, random_weights(graph)), path := Path(scratch, "model.onnx"))
        start = time.monotonic()
        result = hwprof.check(path, "ncs2")
    verdict = " ".join(result.problems) or f"fits in {result.memory_bytes / 1e6:.0f} MB"
    print(f"{title}: {verdict} ({time.monotonic() - start:.0f} s)", flush=True)
    return result.supported


def main():
    space, rng = PaperSpace((64, 128), 32), Random(0)
    genotypes = [space.sample(rng) for _ in range(20)]
    print(sum(check(str(genotype), space.to_graph(genotype)) for genotype in genotypes), "of 20 compile at 64×128.")
    for disparities in (128, 512):
        check(
            f"Content-CNN, 375×1242, {disparities} disparities", deployed_graph(CONTENT_CNN, (375, 1242), disparities)
        )
    with tempfile.TemporaryDirectory() as scratch:
        plan = hwprof.collect("ncs2", budget="2m", dry_run=True, workdir=scratch)
    print(f"{plan.planned - plan.failed} of the {plan.planned} graphs of a two-minute collection compile.")


if __name__ == "__main__":
    main()
