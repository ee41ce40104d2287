"""Rebuilds the predictors in hwprof/starters from the public tables that `imported.py` reads."""

import argparse
import json
import tempfile
from concurrent.futures import ProcessPoolExecutor
from dataclasses import dataclass, replace
from pathlib import Path

import imported
import numpy as np
import public_data

from hwprof.predictors.fit.metrics import score
from hwprof.starters import starter_path


@dataclass(frozen=True)
class Starter:
    """Its error is that of `trial`, on `tested`. The predictor that ships is then fitted to all the rows."""

    trial: imported.Trial
    tested: str
    origin: str
    credit: str
    coverage: str
    summary: str | None = None


STARTERS = {
    "v100-public": Starter(
        imported.Trial("", public_data.v100, 0.8, 3000),
        "single convolutions of held-out shapes",
        "Single float16 convolutions on an NVIDIA V100 with TensorRT. No whole network was timed.",
        "Measured by Alibaba for TinyNAS (alibaba/lightweight-neural-architecture-search), Apache-2.0.",
        "Plain and depthwise convolutions of size 1 to 7 at batch 1 to 128, with or without a residual addition. "
        "No pooling, dense layer, grouped convolution or transfer.",
    ),
    "zcu102-dpu-public": Starter(
        imported.Trial("", public_data.zcu102, 2000),
        "held-out networks of the same space",
        "Whole int8 networks on a Zynq ZCU102 with the DPUCZDX8G B4096, Vitis AI 2.5, one thread.",
        "Measured by the authors of Accel-NASBench (afzalxo/Accel-NASBench), Apache-2.0.",
        "Inverted residual classifiers with EfficientNet-B0's widths, at 224×224 and batch 1.",
    ),
    "ncs2-public": Starter(
        imported.Trial("", public_data.ncs2_layers, None),
        "networks, each left out in turn, against their counters' total",
        "Per-layer counters of six networks on an Intel NCS2, OpenVINO 2019 and 2021. The time for USB is that of "
        "one run with a 224×224 image.",
        "Measured by TU Wien's Embedded Machine Learning lab for ANNETTE (Wess et al., IEEE Access 2021), "
        "Apache-2.0 and MIT.",
        "Inception, ResNet and VGG classifiers at batch 1. No depthwise or grouped convolution.",
        summary="eml-ncs2/reports/cf_inceptionv1.summary.csv",
    ),
}


def build(name, root):
    starter = STARTERS[name]
    data = starter.trial.load(root)
    seeds = range(1 if starter.trial.fitted else len(data.samples))
    measured, predicted, *_ = np.vstack([imported.run(starter.trial, root, seed) for seed in seeds]).T
    error = f"{score(predicted, measured).mape:.1f}% on average, on {len(measured):,} {starter.tested}."
    samples = [
        replace(sample, reports=(*sample.reports, root / starter.summary))
        if starter.summary and Path(starter.summary).name.startswith(f"{sample.name}.")
        else sample
        for sample in data.samples
    ]
    with tempfile.TemporaryDirectory() as scratch:
        document = json.loads(Path(imported.import_and_fit(data, samples, Path(scratch))).read_bytes())
    document["profile"]["name"] = name
    document["about"] = {
        "origin": starter.origin,
        "credit": starter.credit,
        "error": error,
        "coverage": starter.coverage,
    }
    size = starter_path(name).write_text(json.dumps(document, indent=1) + "\n", encoding="utf-8")
    print(f"{name}: {size / 1e6:.2f} MB, {document['regressor']}; {error}", flush=True)


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("folder", type=Path)
    parser.add_argument("--only", choices=list(STARTERS))
    options = parser.parse_args()
    with ProcessPoolExecutor() as pool:
        for job in [pool.submit(build, name, options.folder) for name in STARTERS if options.only in (None, name)]:
            job.result()


if __name__ == "__main__":
    main()
