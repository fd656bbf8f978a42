"""Every preset on a simulated second device. It shows logic and counts, but no real kernel."""

import json
import os
import subprocess
import sys

import pytest

from tests.families import FAMILIES
from tests.support import REPOSITORY

pytestmark = pytest.mark.slow
# The most operations in a step of each tiny model, about a twentieth above what it takes.
CEILINGS = {
    "fastgan": 940,
    "fastgan-gp": 2490,
    "projected-gan": 575,
    "projected-gan+paper": 575,
    "dcgan": 140,
    "wgan-gp": 440,
    "stylegan2": 2960,
    "fastgan+classes": 1030,
    "stylegan2+classes": 3450,
    "pix2pix": 220,
    "cyclegan": 1050,
    "stargan": 565,
    "srgan": 560,
    "srgan-compact": 490,
    "real-esrgan": 560,
    "csd": 445,
    "singan": 1420,
    "damsm": 340,
    "attngan": 840,
    "attngan-multiscale": 980,
    "dmfont": 2650,
    "lffont": 1660,
    "mxfont": 2210,
    "cyclegan-vc2": 1870,
    "maskcyclegan-vc": 1920,
    "adain-vc": 720,
    "adain-vc-mel": 720,
    "hifigan": 1640,
}
# The presets that cannot have `deterministic=True` on CUDA, and why. The manual lists the same.
UNREPEATABLE = {
    "fastgan-gp": ["grid_sampler_2d_backward"],  # From ADA, which the tiny model has.
    "stylegan2": ["grid_sampler_2d_backward"],
    "stylegan2+classes": ["grid_sampler_2d_backward"],
    "cyclegan": ["reflection_pad2d_backward"],
    "adain-vc": ["reflection_pad1d_backward"],
    "adain-vc-mel": ["reflection_pad1d_backward"],
}


@pytest.fixture(scope="module")
def on_device(photos):
    command, pipe = [sys.executable, "-m", "tests.devices.checks"], subprocess.PIPE
    with subprocess.Popen(command, stdin=pipe, stdout=pipe, text=True, cwd=REPOSITORY) as server:

        def ask(name, *arguments):
            request = [os.getcwd(), name, [str(photos), *arguments]]
            print(json.dumps(request), file=server.stdin, flush=True)
            answer = json.loads(server.stdout.readline())
            if "error" in answer:
                raise RuntimeError(answer["error"])
            return answer["result"]

        yield ask


@pytest.mark.parametrize("preset", FAMILIES)
def test_a_preset_does_everything_with_no_wait_and_no_hazard(on_device, preset):
    found = on_device("whole_life", preset)
    print(preset, found)
    assert found["waits"] == found["hazards"] == []
    assert found["unrepeatable"] == UNREPEATABLE.get(preset, [])
    assert found["operations"] <= CEILINGS[preset]


@pytest.mark.parametrize("precision", ["bf16-mixed", "16-mixed"])
@pytest.mark.parametrize("preset", FAMILIES)
def test_a_preset_trains_under_the_casting_rules_of_cuda(on_device, preset, precision):
    moved = on_device("mixed_precision", preset, precision)
    assert set(moved) >= set().union(*FAMILIES[preset].reaches.values())


def test_a_fastgan_step_at_256_px_has_at_most_1600_operations(on_device):
    operations = on_device("large_fastgan")
    assert sum(operations.values()) <= 1600, operations


def test_one_sample_is_one_batch_of_one_and_one_download(on_device):
    assert on_device("inference") == {"batches": [1], "downloads": 1, "hazards": []}


def test_the_degradation_never_waits_and_agrees_with_the_cpus(on_device):
    found = on_device("damaged_batches")
    assert found["faults"] == [] and found["difference"] < 0.1


def test_planted_faults_are_caught(on_device):
    with pytest.raises(RuntimeError, match="on the same device"):
        on_device("planted", "mixing")
    assert any("_local_scalar_dense" in item for item in on_device("planted", "reading"))
    assert any("MPS refuses" in item for item in on_device("planted", "pooling"))
