"""Sampling, walks, projection, exports and imports."""

import copy
import json
import sys
from pathlib import Path

import numpy as np
import onnxruntime
import pytest
import torch
from PIL import Image
from safetensors.torch import load_file

import pl_gans
from pl_gans.cli import main
from pl_gans.errors import InputError
from pl_gans.layers import NoiseInjection, draw_noise, fixed_noise
from pl_gans.models.fastgan.importing import import_model
from pl_gans.randomness import stream
from pl_gans.tasks.latents import slerp_walk
from pl_gans.transforms import to_uint8
from tests.reference.stock_generator import Noise, PlainGenerator
from tests.support import assert_identical, fastgan


@pytest.fixture
def model(checkpoint):
    """With strong noise, so that any mistake about it shows."""
    model = pl_gans.load(checkpoint)
    for layer in model.averaged_generator.modules():
        if isinstance(layer, NoiseInjection):
            layer.strength.fill_(0.1)
    return model


def test_an_image_depends_only_on_its_seed_and_index(model):
    many = model.sample(21, seed=4)
    assert_identical(model.sample(1, seed=4), many[:1])
    assert_identical(torch.cat(list(model.sample_batches(7, seed=4, start=11))), many[11:18])
    assert_identical(model.sample(latents=model.latents(21, seed=4), seed=4), many)
    assert len(torch.cat([many, model.sample(21, seed=5)]).unique(dim=0)) == 42
    assert not torch.equal(model.sample(2), model.sample(2))


def test_samples_equal_the_unfolded_average_in_eval_mode(model):
    noise = draw_noise(model.averaged_generator, [stream(3, "noise", index) for index in range(5)])
    with fixed_noise(model.averaged_generator, noise):
        expected = to_uint8(model.averaged_generator(model.latents(5, seed=3)))
    assert (model.sample(5, seed=3).int() - expected).abs().max() <= 1


def test_sampling_changes_nothing_and_follows_new_weights(model):
    before, state = copy.deepcopy(model.train().state_dict()), torch.get_rng_state()
    first = model.sample(2, seed=0)
    assert model.generator.training and torch.equal(torch.get_rng_state(), state)
    assert_identical(model.state_dict(), before)
    other = fastgan(seed=9)
    model.load_state_dict(other.state_dict())
    assert_identical(model.sample(2, seed=0), other.sample(2, seed=0))
    assert not torch.equal(first, other.sample(2, seed=0))


def test_own_latents_truncation_and_forward_agree(model):
    latents = torch.randn(3, 8, requires_grad=True)
    images = model(0.5 * latents)
    assert (model.sample(latents=latents, truncation=0.5).int() - to_uint8(images)).abs().max() <= 1
    assert torch.autograd.grad(images.sum(), latents)[0].all()
    assert model.sample(0).shape == (0, 3, 32, 32)
    with pytest.raises(InputError, match="N x 8"):
        model.sample(latents=torch.zeros(2, 9))


def test_forward_is_differentiable_after_sampling_in_inference_mode(model):
    with torch.inference_mode():
        model.sample(1)
    latents = torch.randn(1, 8, requires_grad=True)
    assert torch.autograd.grad(model(latents).sum(), latents)[0].any()


def test_a_walk_follows_great_circles():
    angles = torch.arange(4) * torch.pi / 8
    expected = torch.stack([angles.cos(), angles.sin()], 1)
    torch.testing.assert_close(slerp_walk(torch.eye(2), 4), torch.cat([expected, expected.flip(1)]))


@pytest.mark.parametrize("name", ["walk.gif", "walk.WEBP"])
def test_interpolate_visits_its_keyframes_and_writes_them(model, name):
    frames = model.interpolate(3, steps=4, seed=1, path=name)
    assert (frames[::4].int() - model.sample(latents=model.latents(3, 1))).abs().max() <= 1
    with Image.open(name) as animation:
        assert animation.n_frames == 12
        first = torch.from_numpy(np.array(animation.convert("RGB"))).permute(2, 0, 1)
    assert (first.float() - frames[0]).abs().mean() <= (8 if "gif" in name else 0)


def test_project_recovers_every_generated_image(model):
    targets, others = (model.sample(4, seed).float() for seed in (77, 78))
    result = model.project(targets.byte(), steps=200)
    errors = (result.images - targets).abs().mean((1, 2, 3))
    assert errors.max() < 0.2 * (others - targets).abs().mean()
    assert_identical(model.sample(latents=result.latents, noise=result.noise), result.images)


def test_an_export_holds_only_the_average_and_nothing_private(checkpoint):
    model = pl_gans.load(checkpoint, lpips_weights="/home/me/secret.safetensors")
    folder = pl_gans.export(model, "out")
    assert sorted(path.name for path in folder.iterdir()) == [
        "README.md",
        "config.json",
        "model.safetensors",
    ]
    assert {key.split(".")[0] for key in load_file(folder / "model.safetensors")} == {
        "averaged_generator"
    }
    assert not any(b"secret" in path.read_bytes() for path in folder.iterdir())
    with pytest.raises(FileExistsError):
        pl_gans.export(model, "out")


def test_onnx_takes_any_batch_and_has_no_norms(model):
    import onnx

    path = pl_gans.export(model, "out", onnx=True) / "model.onnx"
    assert not {"BatchNormalization", "ReduceL2", "RandomNormal"} & {
        node.op_type for node in onnx.load(path).graph.node
    }
    assert sys.prefix.encode() not in path.read_bytes()
    latents = torch.randn(5, 8)
    (images,) = onnxruntime.InferenceSession(path).run(None, {"latents": latents.numpy()})
    assert (
        to_uint8(torch.from_numpy(images)).int() - model.sample(latents=latents)
    ).abs().max() <= 1


def test_a_hub_id_is_downloaded_and_a_mistyped_path_is_not(model, monkeypatch):
    asked, folder = [], pl_gans.export(model, "out")
    monkeypatch.setattr(
        "huggingface_hub.snapshot_download", lambda name, **_: asked.append(name) or folder
    )
    assert_identical(pl_gans.load("hf://someone/daisies").sample(2, 0), model.sample(2, 0))
    for typo in ("out/missing", "mine/last.ckpt", "runs/fastgan-1", "a/b/c", "someone/daisies"):
        with pytest.raises(FileNotFoundError):
            pl_gans.load(typo)
    assert asked == ["someone/daisies"]


@pytest.mark.parametrize(
    ("edit", "message"),
    [
        (lambda text: text[:20], "not valid JSON"),
        (lambda text: text.replace('"format_version": 1', '"format_version": 2'), "newer"),
        (lambda text: text.replace('"width": 2', '"width": 4'), "do not fit"),
        (lambda text: json.dumps({"model_type": "bert"}), "not written by pl_gans"),
    ],
)
def test_a_bad_export_is_explained(model, edit, message):
    config = pl_gans.export(model, "out") / "config.json"
    config.write_text(edit(config.read_text()))
    with pytest.raises(InputError, match=message):
        pl_gans.load("out")


def authors_generator(size, width=8):
    network = PlainGenerator(size, width)
    for layer in network.modules():
        if isinstance(layer, torch.nn.BatchNorm2d):
            layer.weight.data.normal_(1, 0.2), layer.bias.data.normal_(0, 0.2)
    return network


@pytest.mark.parametrize(
    "size, full",
    [(256, False), (256, True), (512, True), pytest.param(1024, False, marks=pytest.mark.slow)],
)
def test_imported_models_draw_what_the_authors_network_draws(size, full, monkeypatch):
    monkeypatch.setattr("pl_gans.tasks.sampler.CALIBRATION_BATCHES", 2)
    average = authors_generator(size)
    live = authors_generator(size) if full else average
    saved = {"g": live.state_dict(prefix="module."), "d": {}}
    torch.save(
        saved | ({"g_ema": [part.data for part in average.parameters()]} if full else {}),
        "theirs.pth",
    )
    assert len(saved["g"]) == {256: 110, 512: 134, 1024: 142}[size]
    main(["import", "fastgan", "theirs.pth", "--out", "out"])
    model = pl_gans.load("out")

    latents = model.latents(4)
    with torch.no_grad():
        for layer in average.modules():
            for hook in list(layer._forward_pre_hooks.values()) * 200:
                hook(layer, None)  # After real training, the spectral norms have converged.
        torch.optim.swa_utils.update_bn(model.calibration_batches(), average)
        expected = average.eval()(latents)[0]
    assert expected.std(0).mean() > 0.02
    assert (model(latents) - expected).std() < 0.02 * expected.std(0).mean()


def test_an_import_keeps_noise_strengths_and_refuses_other_layouts():
    network = authors_generator(256)
    for index, layer in enumerate(layer for layer in network.modules() if isinstance(layer, Noise)):
        layer.weight.data.fill_(index)
    state = network.state_dict()
    torch.save({"g": state}, "good.pth")
    layers = import_model("good.pth").averaged_generator.modules()
    assert [layer.strength.item() for layer in layers if isinstance(layer, NoiseInjection)] == list(
        range(6)
    )

    faults = {
        "no generator": {"d": {}},
        "Unknown.*feat_8.9.weight": {"g": state | {"feat_8.9.weight": torch.zeros(1)}},
        "feat_16.2.bias has shape": {"g": state | {"feat_16.2.bias": torch.zeros(3)}},
        "44 tensors": {"g": state, "g_ema": []},
        "unsafe": {"g": network.init.init[2], "where": Path()},
    }
    for message, saved in faults.items():
        torch.save(saved, "bad.pth")
        with pytest.raises(InputError, match=message):
            import_model("bad.pth")


def test_a_mistyped_run_is_answered_with_those_that_exist(checkpoint):
    with pytest.raises(FileNotFoundError, match="The runs there: fastgan-1"):
        pl_gans.load(Path(checkpoint).parent.with_name("projected-gan-1"))
