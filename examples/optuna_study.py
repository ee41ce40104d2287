"""An Optuna study (version 5 or later) that keeps to a latency limit, by hwprof's predictor.

python examples/optuna_study.py --device cpu --max-latency 0.2
"""

import argparse
import tempfile
from pathlib import Path

import optuna
from pytorch_space import CHOICES, build, score

import hwprof


def run_study(predictor, limit_ms, trials):
    def objective(trial):
        candidate = {name: trial.suggest_categorical(name, values) for name, values in CHOICES.items()}
        with tempfile.TemporaryDirectory() as folder:
            (path := Path(folder, "candidate.onnx")).write_bytes(build(candidate))
            latency_ms = predictor.predict(path).latency_ms
        trial.set_user_attr("latency_ms", latency_ms)
        trial.set_constraint("latency", latency_ms - limit_ms)
        # A network over the limit is not worth training.
        return score(candidate)[0] if latency_ms <= limit_ms else 0.0

    study = optuna.create_study(direction="maximize", sampler=optuna.samplers.TPESampler(seed=0))
    study.optimize(objective, n_trials=trials)
    return study


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--device", help="a profile or a predictor file")
    parser.add_argument("--max-latency", type=float, required=True, metavar="MS")
    parser.add_argument("--trials", type=int, default=30)
    options = parser.parse_args()
    study = run_study(hwprof.load_predictor(options.device), options.max_latency, options.trials)
    if all(trial.user_attrs["latency_ms"] > options.max_latency for trial in study.trials):
        parser.exit(3, "No trial met the limit. Raise --max-latency or --trials.\n")
    best = study.best_trial
    print(f"{best.params}: accuracy {best.value:.1%}, predicted at {best.user_attrs['latency_ms']:.3f} ms")
