"""Prediction error on the nine real models that ship inside the onnx package."""

import argparse
from pathlib import Path

import onnx
from truth import print_comparison

LIGHT_MODELS = Path(onnx.__file__).parent / "backend/test/data/light"


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--device")
    parser.add_argument("--workdir")
    parser.add_argument("--budget", default="90s", help="time for measuring the models")
    options = parser.parse_args()
    print_comparison(sorted(LIGHT_MODELS.glob("*.onnx")), options.budget, options.device, options.workdir)


if __name__ == "__main__":
    main()
