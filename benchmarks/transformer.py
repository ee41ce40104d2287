"""Prediction error on all-MiniLM-L6-v2, before and after `collect --like` at other lengths.

The model is onnx/model.onnx of Xenova/all-MiniLM-L6-v2 on huggingface.co. The work folder is left as it was.
"""

import argparse
import shutil
import sqlite3
import tempfile
from contextlib import closing
from pathlib import Path

import onnx
from truth import print_comparison

import hwprof
from hwprof.data.table import open_table
from hwprof.workdir import Workdir

LENGTHS = (32, 128, 256)


def at_length(model, length, folder):
    fixed = onnx.load(model)
    for value in fixed.graph.input:
        for dim, size in zip(value.type.tensor_type.shape.dim, (1, length), strict=True):
            dim.dim_value = size
    onnx.save(fixed, folder / f"{length}-tokens.onnx")
    return folder / f"{length}-tokens.onnx"


def forget_tested_lengths(workdir, profile):
    """The variations are random, so some fall on the very lengths that are tested."""
    with open_table(workdir.table) as table:
        records = [record for _, record in table.records(profile)]
    with closing(sqlite3.connect(workdir.table)) as db, db:
        query = "SELECT graphs.id FROM graphs JOIN runs ON runs.id = run WHERE profile = ? ORDER BY graphs.id"
        likes = [
            (key, r) for (key,), r in zip(db.execute(query, (profile,)), records, strict=True) if r.family == "like"
        ]
        tested = [(key,) for key, record in likes if record.graph.inputs[0].shape[1] in LENGTHS]
        db.executemany("DELETE FROM timings WHERE graph = ?", tested)
    print(f"\nAfter collect --like: {len(likes)} variations, less {len(tested)} at the tested lengths\n")


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("model", type=Path)
    parser.add_argument("--device")
    parser.add_argument("--workdir")
    parser.add_argument("--budget", default="45s", help="time for each of the two measurements")
    options = parser.parse_args()
    profile = Workdir(options.workdir).choose_collected(options.device).name
    with tempfile.TemporaryDirectory() as scratch:
        paths = [at_length(options.model, length, Path(scratch)) for length in LENGTHS]
        copy = shutil.copytree(Workdir(options.workdir).root, Path(scratch, "work"))
        print_comparison(paths, options.budget, profile, copy)
        hwprof.collect(profile, like=[options.model], shapes={"input_ids": (1, 80)}, budget="2m", workdir=copy)
        forget_tested_lengths(Workdir(copy), profile)
        hwprof.fit(profile, workdir=copy)
        print_comparison(paths, options.budget, profile, copy)


if __name__ == "__main__":
    main()
