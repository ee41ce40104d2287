"""The registry of tasks, and what a new task gets by being listed in it."""

import subprocess
import sys
from dataclasses import dataclass, fields

import pytest
from support import conv_model, save

from hwprof.errors import InputError
from hwprof.nas.tasks import registry
from hwprof.nas.tasks.description import TaskDescription, TaskKind, TaskOptions
from hwprof.nas.tasks.printed_summary import Table


@dataclass
class DenoiserResult:
    psnr: float
    warnings: list[str]

    def summary(self):
        return [Table(("PSNR",), [(f"{self.psnr} dB",)], align=">"), "Denoised."]


class DenoisingDescription(TaskDescription):
    subject = "a denoiser"
    spaces = ("denoise",)
    search_options = ("patch",)
    train_options = ("frame",)

    def owns_architecture(self, architecture):
        return architecture == "unet"

    def owns_model(self, model):
        return len(model.graph.input) == 1

    def prepare_search(self, space, options, seed):
        return TaskKind(name="denoise", strategy="random", load=lambda profile, resumed: None)

    def train(self, architecture, data, plan, *, frame):
        return DenoiserResult(psnr=frame[0] + plan.updates, warnings=[])

    def evaluate(self, request):
        return DenoiserResult(psnr=30, warnings=[f"{request.path} is noisy."])


@pytest.fixture
def denoising(monkeypatch):
    monkeypatch.setattr(registry, "TASKS", (*registry.TASKS, DenoisingDescription()))


def search_options(**given):
    return TaskOptions(**{field.name: None for field in fields(TaskOptions)} | given)


def test_a_listed_task_gets_its_spaces(denoising):
    assert registry.choose_task("Denoise", search_options(patch=9), seed=0).strategy == "random"
    assert (
        registry.task_of_result("denoise").can_be_trained,
        registry.task_of_result("denoise").space_title("denoise"),
    ) == (True, "denoise")
    with pytest.raises(InputError, match="--disparities does not apply to a denoiser"):
        registry.choose_task("denoise", search_options(disparities=0), seed=0)
    with pytest.raises(InputError, match="from stereo, stereo-paper, rcnet, rcnet-small, denoise, or give"):
        registry.choose_task("own", search_options(), seed=0)


def test_a_listed_task_trains_its_architectures(denoising, cli):
    command = "train", "unet", "--out", "a.onnx", "--updates", 2, "--frame", "20x40"
    assert cli(*command).stdout.split() == ["PSNR", "22", "dB", "Denoised."]
    assert cli(*command, "--json").value == {"psnr": 22, "warnings": []}
    assert "--refine does not apply to a denoiser" in cli(*command, "--refine", "sgm", status=2).stderr


def test_a_listed_task_evaluates_its_models(denoising, cli):
    model = save(conv_model())
    result = cli("evaluate", model)
    assert "30 dB" in result.stdout
    assert "model.onnx is noisy" in result.stderr
    assert "--scaling does not apply to a denoiser" in cli("evaluate", model, "--scaling", "0..1", status=2).stderr


def test_what_no_task_claims_goes_to_stereo(cli):
    assert "No network is named 'unet'" in cli("train", "unet", "--out", "a.onnx", status=2).stderr
    refused = cli("evaluate", save(conv_model()), "--scaling", "0..1", status=2)
    assert "--scaling does not apply to a stereo network" in refused.stderr


def test_only_a_custom_space_cannot_be_trained_and_has_another_title():
    spaces = ["stereo", "rcnet", "rcnet-small", "own"]
    assert [registry.task_of_result(space).can_be_trained for space in spaces] == [True, True, True, False]
    assert [registry.task_of_result(space).space_title(space) for space in spaces] == [
        "stereo",
        "rcnet",
        "rcnet-small",
        "your own space",
    ]


def test_the_registry_loads_no_heavy_library():
    script = "import sys, hwprof.nas.tasks.registry; print(*sys.modules)"
    loaded = subprocess.run([sys.executable, "-c", script], capture_output=True, text=True, check=True).stdout.split()
    assert not {"keras", "tensorflow", "torch", "cv2", "onnxruntime", "matplotlib"} & set(loaded)
