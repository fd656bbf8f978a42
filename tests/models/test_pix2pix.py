"""pix2pix, and what it shares with all translators: any size, tiles and the command."""

import copy
from pathlib import Path

import lightning as L
import onnxruntime
import pytest
import torch
import torch.nn.functional as F
from torch import nn

import pl_gans
from benchmarks.plain_translators import resnet, unet
from pl_gans.cli import main
from pl_gans.data import read_image
from pl_gans.errors import InputError
from pl_gans.randomness import seeded
from pl_gans.transforms import to_float, to_uint8
from pl_gans.transforms.tiling import tiled
from tests.drawn import pictures, write
from tests.families import FAMILIES
from tests.support import (
    assert_identical,
    assert_within_a_level,
    descend,
    loader,
    plain_sgd,
    saved_state,
    size_of,
    trainer,
)


def pix2pix(**options):
    return pl_gans.Pix2PixModule(**{"image_size": 64, "width": 2, "seed": 1} | options)


@pytest.fixture
def imported():
    """Stock weights are large enough for dropout and norms to show in the picture."""
    stock = unet(3, 3, 4, 6)
    stock(to_float(pictures(4, 64, 64)))
    torch.save(stock.state_dict(), "latest_net_G.pth")
    main(["import", "pix2pix", "latest_net_G.pth", "--out=model"])
    return pl_gans.load("model"), stock


def test_parameter_counts():
    with torch.device("meta"):
        large, small = pl_gans.Pix2PixModule(), pl_gans.Pix2PixModule(128)
    assert size_of(large.generator) == 54_413_955 and size_of(small.generator) == 41_828_995
    assert size_of(large.discriminator) == 2_768_705
    assert pix2pix().discriminator(*torch.zeros(2, 1, 3, 256, 256)).shape == (1, 1, 30, 30)


def test_steps_equal_a_hand_written_loop():
    model = pix2pix(optimization=plain_sgd("generator", "discriminator"), input_channels=1)
    generator, critic = copy.deepcopy((model.generator, model.discriminator.layers))
    batches = [
        (to_float(pictures(2, 64, 64, 1, seed)), to_float(pictures(2, 64, 64, 3, seed)))
        for seed in range(3)
    ]
    trainer(3).fit(model, loader(batches))

    def judge(a, b, truth):
        logits = critic(torch.cat([a, b], 1))
        return F.binary_cross_entropy_with_logits(logits, torch.full_like(logits, truth))

    for step, (a, b) in enumerate(batches):
        with seeded(1, "step", step, 0):
            fake = generator(a)
        descend(0.5 * (judge(a, fake.detach(), 0) + judge(a, b, 1)), critic)
        descend(judge(a, fake, 1) + 100 * (fake - b).abs().mean(), generator)
    for ours, theirs in ((model.generator, generator), (model.discriminator.layers, critic)):
        torch.testing.assert_close(ours.state_dict(), theirs.state_dict(), atol=1e-4, rtol=1e-3)


def test_the_papers_procedure_is_train_mode_on_each_image_alone(imported):
    model, stock = imported
    images, before = pictures(3, 64, 64), copy.deepcopy(model.state_dict())
    assert_within_a_level(
        model.translate(images, mode="eval"), to_uint8(stock.eval()(to_float(images)))
    )

    mask = model.task.network("paper", 5).up[4][2].mask
    assert mask.unique().tolist() == [0, 2] and mask.mean().item() == pytest.approx(1, abs=0.15)
    (dropout,) = (layer for layer in stock.train().modules() if isinstance(layer, nn.Dropout))
    dropout.forward = lambda features: features * mask
    expected = torch.cat([to_uint8(stock(to_float(image))) for image in images.split(1)])
    assert_within_a_level(model.translate(images, seed=5), expected)
    assert_identical(model.translate(images, seed=5), model.translate(images, seed=5))
    assert not torch.equal(model.translate(images, seed=5), model.translate(images, seed=6))
    assert_identical(model.state_dict(), before)


@pytest.mark.slow
@pytest.mark.parametrize("mode", ["paper", "eval"])
def test_onnx_and_the_export_keep_the_mode(imported, mode):
    model, images = pl_gans.load("model", mode=mode), pictures(1, 64, 192)
    folder = pl_gans.export(model, mode, onnx=True)
    session = onnxruntime.InferenceSession(folder / "model.onnx")
    (result,) = session.run(None, {"inputs": to_float(images).numpy()})
    assert_within_a_level(
        to_uint8(torch.from_numpy(result)), imported[0].translate(images, mode=mode)
    )
    assert_identical(pl_gans.load(folder).translate(images), model.translate(images))


def imported_from(stock, *flags):
    stock(to_float(pictures(4, 64, 64, 1)))
    state = {key: value for key, value in stock.state_dict().items() if "tracked" not in key}
    torch.save(state, "G.pth")
    main(["import", "pix2pix", "G.pth", "--out=model", *flags])
    return pl_gans.load("model")


@pytest.mark.parametrize(
    "norm, bias", [(nn.InstanceNorm2d, True), (nn.Identity, False), (nn.BatchNorm2d, True)]
)
def test_other_published_forms_are_imported(norm, bias, monkeypatch):
    stock, images = unet(1, 3, 4, 5, norm, bias), pictures(2, 64, 32, 1)
    result = imported_from(stock).translate(images, mode="eval")
    if norm is nn.BatchNorm2d:  # With inner biases it is an old file, whose skips come second.
        join = torch.cat
        monkeypatch.setattr(torch, "cat", lambda parts, axis: join(parts[::-1], axis))
    assert_within_a_level(result, to_uint8(stock.eval()(to_float(images))))


@pytest.mark.parametrize("flags", [[], ["--no-dropout"]])
def test_whether_an_imported_unet_had_dropout_is_a_flag(flags, capsys):
    model, image = imported_from(unet(1, 3, 4, 6), *flags), pictures(1, 64, 64, 1)
    assert torch.equal(model.translate(image, 0), model.translate(image, 1)) == bool(flags)
    assert ("Assumed that it was trained with dropout" in capsys.readouterr().err) != bool(flags)


@pytest.mark.parametrize("dropout", [False, True])
def test_a_resnet_generator_with_batch_norm_and_unequal_channels_is_imported(dropout):
    stock, images = resnet(3, 2, dropout=dropout), pictures(2, 24, 36, 1)
    stock.model[1] = nn.Conv2d(1, 3, 7)
    for name, layer in list(stock.named_modules()):
        if isinstance(layer, nn.InstanceNorm2d):
            stock.set_submodule(name, norm := nn.BatchNorm2d(layer.num_features))
            nn.init.normal_(norm.weight, 1, 0.3)
    result = imported_from(stock).translate(images, mode="eval")
    assert_within_a_level(result, to_uint8(stock.eval()(to_float(images))))


def test_files_with_other_layers_are_refused(capsys):
    state = unet(3, 3, 2, 5).state_dict()
    for broken, message in (
        ({"weight": torch.ones(1)}, "neither a pix2pix U-Net nor a ResNet"),
        (state | {"model.extra": torch.ones(1)}, "Unknown: ['model.extra']"),
        (state | {"model.model.3.bias": torch.ones(7)}, "model.model.3.bias has shape (7,)"),
    ):
        torch.save(broken, "G.pth")
        with pytest.raises(SystemExit):
            main(["import", "pix2pix", "G.pth", "--out=model"])
        assert message in capsys.readouterr().err and not Path("model").exists()


@pytest.mark.parametrize("name", ["pix2pix", "cyclegan"])
@pytest.mark.parametrize("size", [(333, 501), (1, 1), (3, 70)])
def test_any_size_comes_back(name, size, photos):
    model = FAMILIES[name].build(photos)
    result = model.translate(pictures(2, *size))
    assert result.shape == (2, 3, *size) and result.dtype == torch.uint8 and model.training


def test_files_and_single_images_are_translated_too():
    model, images = pix2pix(), [pictures(1, 20, 30)[0], pictures(1, 40, 9)[0]]
    for index, image in enumerate(images):
        write(Path(f"{index}.png"), image.permute(1, 2, 0))
    assert_identical(model.translate(["0.png", "1.png"]), list(map(model.translate, images)))
    assert_identical(model.translate("0.png"), model.translate(images[0][None]))
    with pytest.raises(InputError, match="uint8 or float images of shape N x 3"):
        model.translate(torch.zeros(1, 3, 8, 8).long())


def test_tiles_are_bounded_and_close_to_the_whole(imported):
    model, image, sides = imported[0], pictures(1, 700, 900), []
    whole = model.translate(image, mode="eval").float()
    model.averaged_generator.register_forward_pre_hook(
        lambda _, inputs: sides.extend(inputs[0].shape[2:])
    )
    assert (model.translate(image, mode="eval", tile=256) - whole).abs().mean() < 0.1
    assert max(sides) == 256 + 2 * 64


def test_in_the_papers_mode_tiles_differ_only_by_their_statistics_and_their_margin(
    imported, monkeypatch
):
    model, image = imported[0], pictures(1, 700, 900)
    whole, redrawn = (model.translate(image, seed, "paper").float() for seed in (0, 1))
    assert (model.translate(image, 0, "paper", 256) - whole).abs().mean() < 1.5 * (
        redrawn - whole
    ).abs().mean()
    monkeypatch.setattr("pl_gans.tasks.mapping.spread_crops", lambda image, _: image)
    assert (model.translate(image, 0, "paper", 256) - whole).abs().mean() < 3
    # A U-Net reaches twice as far as the margin, which would take four times the work to cover.
    monkeypatch.setattr(
        "pl_gans.tasks.mapping.tiled",
        lambda work, image, tile, margin, *rest: tiled(work, image, tile, 2 * margin, *rest),
    )
    assert (model.translate(image, 0, "paper", 256) - whole).abs().mean() < 0.1


def test_generate_keeps_names_and_never_overwrites(imported, capsys):
    for name in ("a.png", "a.JPG", "deep/b.bmp"):
        write(Path("in", name), pictures(1, 21, 40)[0].permute(1, 2, 0))
    Path("in/broken.png").touch()
    with pytest.raises(SystemExit):
        main(["generate", "model", "--input=in", "--out=in/out", "--half=right", "--seed=3"])
    assert "broken.png" in capsys.readouterr().err
    names = sorted(path.relative_to("in/out").as_posix() for path in Path("in/out").rglob("*.png"))
    assert names == ["a.JPG.png", "a.png.png", "deep/b.png"]
    expected = imported[0].translate(read_image("in/a.png")[:, :, 20:], seed=3)
    assert_identical(read_image("in/out/a.png.png"), expected)
    for flags, message in (
        (["--input=in", "--out=in/out"], "exists"),
        (["--input=in/a.png", "--out=in", "--overwrite"], "would replace inputs"),
        (["--input=in", "--to=b"], "--to does not apply"),
        ([], "needs --input"),
    ):
        with pytest.raises(SystemExit):
            main(["generate", "model", *flags])
        assert message in capsys.readouterr().err


def test_validation_picks_the_best_checkpoint_and_sees_the_final_step(photos):
    family, scores = FAMILIES["pix2pix"], {}

    class Note(L.Callback):
        def on_validation_end(self, run, _):
            scores[run.global_step] = run.callback_metrics["val/l1"].item()

    callbacks = [Note(), pl_gans.callbacks.SampleGrid(count=2)]
    run = trainer(7, enable_checkpointing=True, num_sanity_val_steps=0, callbacks=callbacks)
    run.fit(family.build(photos), family.data(photos))
    assert list(scores) == [3, 6, 7]
    assert saved_state("runs/pix2pix-1/best.ckpt")["step"] == min(scores, key=scores.get)
    grid = read_image("runs/pix2pix-1/samples/step-0000007.png")
    inputs = family.data(photos).column("input", "val").whole()
    assert any(torch.equal(grid[:, 2:34, 2:34], image) for image in inputs)


@pytest.mark.slow
def test_it_learns_to_invert(photos):
    data = pl_gans.PairedImageDataModule(photos.with_name("pairs"), 4, 32, held_out=0)
    model = pix2pix(image_size=32, width=8, optimization={"generator": {"lr": 2e-3}})
    trainer(300, limit_val_batches=0).fit(model, data)
    images = data.column("input", "val").whole()
    assert (model.translate(images).float() - (255 - images)).abs().mean() < 30
    assert (images.float() - (255 - images)).abs().mean() > 100


def test_resuming_in_the_other_direction_is_refused(photos):
    family, run = FAMILIES["pix2pix"], trainer(1, enable_checkpointing=True)
    run.fit(family.build(photos), family.data(photos, direction="BtoA"))
    with pytest.raises(InputError, match="direction=BtoA"):
        trainer(2).fit(
            family.build(photos),
            family.data(photos, direction="AtoB"),
            ckpt_path="runs/pix2pix-1/last.ckpt",
        )


def test_translate_takes_its_own_list_of_results_and_names_other_types(imported):
    images = [pictures(1, 20, width)[0] for width in (20, 30)]
    assert_identical(imported[0].translate(images)[1], imported[0].translate(images[1]))
    with pytest.raises(InputError, match="must be tensors or file paths"):
        imported[0].translate(images[0].numpy())
