"""Files of every released format. Never regenerate them; add new ones beside them."""

import shutil

import numpy as np
import pytest
import torch
from safetensors.torch import load_file

import pl_gans
from tests.families import FAMILIES
from tests.support import REPOSITORY, assert_within_a_level, fastgan, folder, trainer

FORMAT_1 = REPOSITORY / "tests/formats/1"
PRESETS = sorted(path.parent.name for path in FORMAT_1.glob("*/expected.safetensors"))


@pytest.mark.parametrize("source", ["last.ckpt", "export"])
@pytest.mark.parametrize("preset", PRESETS)
def test_a_released_file_gives_the_results_that_it_gave(preset, source):
    expected = load_file(FORMAT_1 / preset / "expected.safetensors")["result"]
    result = FAMILIES[preset].use(model := pl_gans.load(FORMAT_1 / preset / source))
    if (features := FORMAT_1 / preset / "features.safetensors").exists():
        # Griffin-Lim magnifies a change in the last bit, so what goes into it is compared.
        given = []
        model.task.use_vocoder(lambda part: (given.append(part), expected)[1])
        assert FAMILIES[preset].use(model).shape == result.shape == expected.shape
        torch.testing.assert_close(given, [load_file(features)["features"]], atol=1e-4, rtol=0)
        assert result.std().item() == pytest.approx(expected.std().item(), rel=0.01)
    elif expected.dtype == torch.uint8:
        assert_within_a_level(result, expected)
    else:
        assert (result - expected).square().mean() <= 1e-3 * expected.square().mean()


@pytest.mark.parametrize("preset", PRESETS)
def test_a_released_checkpoint_trains_on_to_the_losses_that_it_reached(preset, photos):
    expected = load_file(FORMAT_1 / preset / "expected.safetensors")
    family = FAMILIES[{"projected-gan": "projected-gan+paper"}.get(preset, preset)]
    path, run = FORMAT_1 / preset / "last.ckpt", trainer(4)
    width = torch.load(path)["hyper_parameters"]["width"]
    run.fit(family.build(photos, width=width), family.data(photos), ckpt_path=path)
    del expected["result"]
    losses = {name: run.callback_metrics[name] for name in expected}
    torch.testing.assert_close(losses, expected, rtol=1e-2, atol=1e-3)


def test_the_first_release_still_opens_and_resumes(photos):
    expected = torch.from_numpy(np.load(FORMAT_1 / "samples.npy"))
    for source in ("last.ckpt", "export"):
        assert_within_a_level(pl_gans.load(FORMAT_1 / source).sample(2, seed=0), expected)
    shutil.copy(FORMAT_1 / "last.ckpt", ".")
    run = trainer(42)
    run.fit(fastgan(width=1, seed=None), folder(photos), ckpt_path="last.ckpt")
    steps = [next(iter(optimizer.state.values()))["step"] for optimizer in run.optimizers]
    assert steps == [42, 42]
