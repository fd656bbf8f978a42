"""`pl-gans import real-esrgan`, against spandrel's reading of the same weights."""

import re
from pathlib import Path

import onnxruntime
import pytest
import torch
from safetensors.torch import save_file
from spandrel import ModelLoader
from spandrel.architectures.ESRGAN import ESRGAN

import pl_gans
from benchmarks.plain_real_esrgan import Compact, UNet
from pl_gans.cli import main
from pl_gans.errors import InputError
from pl_gans.models.real_esrgan.importing import import_model
from tests.support import assert_identical

# From the old ESRGAN's names, for two blocks and two enlarging stages.
DENSE = r"model.1.sub.(\d).RDB(\d).(conv\d).0"
OUTER = ("model.0", "model.1.sub.2", "model.3", "model.6", "model.8", "model.10")
NAMES = {
    "basicsr": (r"body.\1.rdb\2.\3", "conv_first conv_body conv_up1 conv_up2 conv_hr conv_last"),
    "bsrgan": (r"RRDB_trunk.\1.RDB\2.\3", "conv_first trunk_conv upconv1 upconv2 HRconv conv_last"),
}


def compact(*shape):
    state = Compact(*shape or (3, 8, 2, 4)).state_dict()
    # Trained slopes lie on both sides of [0, 1].
    return {key: torch.randn_like(part) if part.ndim == 1 else part for key, part in state.items()}


def rrdb(layout="old", inputs=3, outputs=3, scale=4):
    network = ESRGAN(in_nc=inputs, out_nc=outputs, num_filters=8, num_blocks=2, scale=scale)
    state = {key: 2 * part for key, part in network.state_dict().items()}
    if layout == "old":
        return state
    dense, outer = NAMES[layout][0], dict(zip(OUTER, NAMES[layout][1].split()))

    def renamed(layer, _, kind):
        return f"{outer.get(layer) or re.sub(DENSE, dense, layer)}.{kind}"

    return {renamed(*key.rpartition(".")): part for key, part in state.items()}


def saved(contents, name="model.pth"):
    torch.save(contents, name)
    return name


def assert_same_results(model, state):
    oracle = ModelLoader().load_from_state_dict(dict(state))
    images = torch.rand(2, oracle.input_channels, 12, 20)
    assert model.scale == oracle.scale
    with torch.no_grad():
        actual, expected = (model(images * 2 - 1) + 1) / 2, oracle.model.eval()(images)
    torch.testing.assert_close(actual, expected, atol=1e-5, rtol=1e-4)


@pytest.mark.parametrize("shape", [(3, 8, 2, 4), (1, 6, 1, 2), (3, 4, 3, 1), (3, 4, 1, 3)])
def test_compact_generators_give_spandrels_results(shape):
    assert_same_results(import_model(saved(state := compact(*shape))), state)


@pytest.mark.parametrize(
    "form",
    [
        ("basicsr",),
        ("basicsr", 12),
        ("basicsr", 48),
        ("bsrgan",),
        ("old", 1, 1),
        *(("old", 3, 3, scale) for scale in (1, 2, 4, 8)),
    ],
    ids=str,
)
def test_rrdb_generators_give_spandrels_results_after_an_export(form):
    main(["import", "real-esrgan", saved(state := rrdb(*form)), "--out=imported"])
    assert_same_results(pl_gans.load("imported"), state)


def test_the_averaged_weights_are_found_in_every_wrapping():
    state, other = compact(), compact()
    save_file(state, "model.safetensors")
    for file in (
        "model.safetensors",
        saved({"params": other, "params_ema": state}, "both.pth"),
        saved({"params": {f"module.{key}": state[key] for key in state}}, "parallel.pth"),
    ):
        assert_same_results(import_model(file), state)
    halves = {key: part.half() for key, part in state.items()}
    assert_same_results(import_model(saved(halves)), halves)


def test_two_generators_are_blended():
    first, second = compact(), compact()
    files = saved(first, "a.pth"), saved(second, "b.pth")
    main(["import", "real-esrgan", *files, "--blend=0.25", "--out=imported"])
    for model, share in ((pl_gans.load("imported"), 0.25), (import_model(*files), 0.5)):
        assert_same_results(model, {key: first[key].lerp(second[key], share) for key in first})
        assert_identical(model.generator.state_dict(), model.averaged_generator.state_dict())
    with pytest.raises(InputError, match="different shapes"):
        import_model(files[0], saved(compact(3, 8, 3, 4)))
    for arguments, blend in ((files, 1.5), (files[:1], 0.5)):
        with pytest.raises(InputError, match="blend is a share"):
            import_model(*arguments, blend=blend)


def test_fine_tuning_starts_as_a_gan_from_both_imported_networks(photos):
    judge, state = UNet(4), compact(3, 8, 2, 2)
    files = saved(state), f"--discriminator={saved({'params': judge.state_dict()}, 'netD.pth')}"
    main(["import", "real-esrgan", *files, "--out=imported"])
    flags = f"""--data.root={photos} --data.image_size=32 --data.batch_size=2 --model.lpips=false
        --model.feature_weight=0 --trainer.max_steps=1 --trainer.accelerator=cpu --name=tuned"""
    main(["fit", "--finetune=imported", *flags.split()])
    tuned = pl_gans.load("runs/tuned")
    assert tuned.data_settings["degradation"] == "second-order"
    # Adam's first step moves each weight by its rate.
    for ours, before in (
        (tuned.generator.body[0].weight, state["body.0.weight"]),
        (tuned.discriminator.stem.weight, judge.conv0.weight),
    ):
        assert (ours - before).abs().max().item() == pytest.approx(1e-4, rel=0.01)


@pytest.mark.slow
def test_an_unshuffling_generator_exports_to_onnx():
    folder = pl_gans.export(model := import_model(saved(rrdb("basicsr", 12))), "out", onnx=True)
    images = torch.rand(1, 3, 10, 26) * 2 - 1
    session = onnxruntime.InferenceSession(folder / "model.onnx")
    (actual,) = session.run(None, {"inputs": images.numpy()})
    torch.testing.assert_close(torch.tensor(actual), model(images).clamp(-1, 1), atol=1e-4, rtol=0)


def without(state, part):
    return {key: value for key, value in state.items() if not re.search(part, key)}


@pytest.mark.parametrize(
    "contents, message",
    [
        (lambda: rrdb() | {"model.1.sub.0.RDB1.conv1x1.weight": torch.ones(1)}, r"ESRGAN\+"),
        (lambda: without(compact(), r"body\.[135]"), "no PReLU weights"),
        (lambda: without(rrdb("bsrgan"), "RDB2.conv3.bias"), "Missing.*RDB2.conv3.bias"),
        (lambda: compact() | {"body.0.bias": torch.full((8,), torch.nan)}, "not finite"),
        (lambda: compact(4, 8, 2, 2), "4 channel"),
        (lambda: rrdb(scale=16), "16 times"),
        (lambda: rrdb(outputs=1), r"maps 3 channel\(s\) to 1"),
        (lambda: UNet(2).state_dict(), "--discriminator"),
        (lambda: {"layers.0.weight": torch.ones(1)}, "neither a compact generator nor"),
        (lambda: {"epoch": 3}, "no state dict"),
        (lambda: Compact(3, 2, 1), "pickled objects"),
    ],
)
def test_other_files_are_refused_by_name(contents, message):
    with pytest.raises(InputError, match=message):
        import_model(saved(contents()))


def test_a_damaged_file_and_a_wrong_discriminator_are_refused():
    Path("cut.safetensors").write_bytes(b"cut")
    with pytest.raises(InputError, match="damaged"):
        import_model("cut.safetensors")
    with pytest.raises(InputError, match="does not hold Real-ESRGAN's U-Net"):
        import_model(file := saved(compact()), discriminator=file)
