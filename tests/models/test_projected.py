"""FastGAN's generator against the projected discriminator."""

import copy
from pathlib import Path

import pytest
import timm
import torch
import torch.nn.functional as F
from safetensors.torch import load_file

import pl_gans
from pl_gans.cli import main
from pl_gans.errors import InputError
from pl_gans.layers import TimmBackbone
from pl_gans.models.fastgan import projected
from pl_gans.randomness import seeded
from pl_gans.transforms import DiffAugment
from tests.families import FAMILIES
from tests.support import (
    REPOSITORY,
    TINY_FLAGS,
    assert_identical,
    fastgan,
    folder,
    loader,
    saved_state,
    trainer,
    weights,
)

build = FAMILIES["projected-gan+paper"].build


def small_backbone(photos):
    file = photos.parent / "resnet.safetensors"
    return "--model.backbone=test_resnet", f"--model.backbone_weights={file}"


def test_the_published_sizes():
    model = fastgan(image_size=256, width=64, backbone="tf_efficientnet_lite0")
    assert [layer.out_channels for layer in model.projection.within] == [64, 128, 256, 512]
    assert model.projection.shapes == [(64, 128, 128), (64, 64, 64), (128, 32, 32), (256, 16, 16)]
    widths = [[len(layer.weight) for layer in head[::3]] for head in model.discriminator.heads]
    assert widths == [[64, 128, 256, 512, 1], [128, 256, 512, 1], [256, 512, 1], [512, 1]]
    maps = [torch.zeros(2, *shape) for shape in model.projection.shapes]
    assert model.discriminator(maps).shape == (2, 4 * 25)


def test_steps_equal_the_papers_algorithm_written_by_hand(photos):
    batches = list(torch.rand(3, 4, 3, 32, 32, dtype=torch.float64) * 2 - 1)
    model = build(photos).double()
    generator, mixing, critic = map(
        copy.deepcopy, (model.generator, model.projection, model.discriminator)
    )
    trainer(3, precision="64-true").fit(model, loader(batches))

    network = timm.create_model("test_resnet").double().eval()
    network.load_state_dict(load_file(photos.parent / "resnet.safetensors"))
    mean, deviation = (
        torch.tensor(network.pretrained_cfg[key])[:, None, None] for key in ("mean", "std")
    )

    def doubled(maps):
        return F.interpolate(maps, scale_factor=2, mode="bilinear")

    def judge(images):
        images = (F.interpolate(images / 2 + 0.5, 48, mode="bilinear") - mean) / deviation
        fine, coarse = network.forward_intermediates(images, [1, 2], intermediates_only=True)
        coarse = mixing.across[1](doubled(mixing.within[1](coarse)))
        return critic([mixing.across[0](doubled(mixing.within[0](fine) + coarse)), coarse])

    generator_adam, critic_adam = (
        torch.optim.Adam(net.parameters(), 2e-4, (0.0, 0.99)) for net in (generator, critic)
    )
    torch.set_default_dtype(torch.float64)
    try:
        for step, images in enumerate(batches):
            with seeded(model.seed, "step", step, 0):
                real = DiffAugment()(images)
                fake = DiffAugment()(generator(torch.randn(4, 8)))
            critic_adam.zero_grad()
            (F.relu(1 - judge(real)).mean() + F.relu(1 + judge(fake.detach())).mean()).backward()
            critic_adam.step()
            generator_adam.zero_grad()
            (-judge(fake).mean()).backward()
            generator_adam.step()
    finally:
        torch.set_default_dtype(torch.float32)
    ours = [part.state_dict() for part in (model.generator, model.discriminator)]
    torch.testing.assert_close(
        ours, [generator.state_dict(), critic.state_dict()], atol=1e-6, rtol=0
    )


def test_the_backbone_runs_twice_a_step_and_only_the_projection_is_saved(photos):
    model, run, passes = (
        build(photos, critic_steps=2, augment="ada"),
        trainer(2, enable_checkpointing=True),
        [],
    )
    before = weights(model.projection)
    model.on_train_epoch_start = lambda: model.pretrained["backbone"].register_forward_hook(
        lambda backbone, _, maps: passes.append((backbone.training, maps[0].requires_grad))
    )
    run.fit(model, folder(photos))
    # Only the fakes of a step that updates the generator need a graph.
    assert passes == [(False, False), (False, False), (False, True), (False, False)]

    loaded = pl_gans.load(run.checkpoint_callback.last_model_path, seed=5, backbone_weights="gone")
    assert_identical(weights(loaded.projection), before)
    saved = {key.split(".")[0] for key in loaded.state_dict()}
    assert saved == {"generator", "averaged_generator", "discriminator", "projection", "augment"}


@pytest.mark.parametrize(
    "name", ["test_vit", "test_efficientnet", "test_convnext", "swin_tiny_patch4_window7_224"]
)
@pytest.mark.parametrize("head_width", [None, 4])
def test_other_kinds_of_backbone_pass_gradients_to_grey_oblong_images(name, head_width):
    model = fastgan(image_size=(32, 48), channels=1, backbone=name, head_width=head_width)
    size = projected.backbone_input((32, 48), None)
    stages = list(projected.choose_stages(name, size))
    model.pretrained["backbone"] = TimmBackbone(name, size, stages, pretrained=False)
    images = torch.randn(2, 1, 32, 48, requires_grad=True)
    assert torch.autograd.grad(model.score(images)[0], images)[0].any()


def test_a_fastgan_export_is_fine_tuned_against_a_backbone(checkpoint, photos):
    options = {key: build(photos).hparams[key] for key in ("backbone", "backbone_weights")}
    model = pl_gans.load(pl_gans.export(pl_gans.load(checkpoint), "export"), **options)
    assert_identical(model.sample(2, 0), pl_gans.load(checkpoint).sample(2, 0))
    trainer(1).fit(model, folder(photos))
    assert isinstance(model.discriminator, projected.Discriminator)
    with pytest.raises(InputError, match="do not allow changing backbone"):
        pl_gans.load(checkpoint, **options)


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"backbone": "hf-hub:someone/model"}, "Unknown backbone"),
        ({"penalty": "r1"}, "do not apply with a backbone"),
        ({"patch_weight": -1}, "patch_weight"),
        ({"head_width": 0}, "head_width"),
        ({"backbone": None}, "need the name of a `backbone`"),
        ({"backbone_weights": None, "backbone": "resnet18"}, "local copy as backbone_weights"),
    ],
)
def test_bad_options_are_refused_before_the_first_step(photos, options, message, monkeypatch):
    def offline(*_, **__):
        raise ConnectionError

    monkeypatch.setattr("timm.models._builder.load_state_dict_from_hf", offline)
    with pytest.raises(InputError, match=message):
        trainer(1).fit(build(photos, **options), folder(photos))


def test_resume_keeps_projected_and_plain_runs_apart(photos, capsys):
    own = small_backbone(photos)

    def fit(preset, steps, *flags):
        common = [f"--data.root={photos}", f"--trainer.max_steps={steps}", "--resume", *TINY_FLAGS]
        main(["fit", f"--preset={preset}", *common, *flags])

    fit("fastgan", 1, "--model.critic_steps=5")
    fit("projected-gan", 2, *own)
    fit("fastgan", 3)
    fit("projected-gan", 4, *own)
    steps = {
        path.parent.name: saved_state(path)["step"] for path in Path().glob("runs/*/last.ckpt")
    }
    assert steps == {"fastgan-1": 3, "fastgan-2": 4}
    with pytest.raises(SystemExit):
        fit("projected-gan", 5, *own, "--model.backbone_size=96")
    assert "do not allow changing backbone_size" in capsys.readouterr().err


def test_a_loaded_model_scores_images_as_the_trained_one_does(photos):
    model, run, images = (
        build(photos),
        trainer(1, enable_checkpointing=True),
        torch.rand(2, 3, 32, 32),
    )
    run.fit(model, folder(photos))
    loaded = pl_gans.load(run.checkpoint_callback.last_model_path)
    assert_identical(loaded.score(images), model.eval().score(images))


def test_steps_with_learned_projections_and_patches_equal_a_loop_written_by_hand(photos):
    batches = list(torch.rand(3, 4, 3, 32, 32, dtype=torch.float64) * 2 - 1)
    model = FAMILIES["projected-gan"].build(photos, augment=[]).double()
    generator, critic = map(copy.deepcopy, (model.generator, model.discriminator))
    trainer(3, precision="64-true").fit(model, loader(batches))
    backbone = model.pretrained["backbone"]

    def judge(maps):
        return torch.cat([head(part).flatten() for head, part in zip(critic.heads, maps)])

    def chamfer(*maps):
        fake, real = (part.movedim(1, 3).flatten(0, 2) for part in maps)
        distances = 1 - F.cosine_similarity(fake[:, None], real[None], dim=2)
        return distances.amin(0).mean() + distances.amin(1).mean()

    generator_adam, critic_adam = (
        torch.optim.Adam(net.parameters(), 2e-4, (0.0, 0.99)) for net in (generator, critic)
    )
    torch.set_default_dtype(torch.float64)
    try:
        for step, images in enumerate(batches):
            with seeded(model.seed, "step", step, 0):
                fake = generator(torch.randn(4, 8))
            real, missed = backbone(images), F.relu(1 - judge(backbone(images))).mean()
            critic_adam.zero_grad()
            (missed + F.relu(1 + judge(backbone(fake.detach()))).mean()).backward()
            critic_adam.step()
            generator_adam.zero_grad()
            patches = sum(map(chamfer, backbone(fake), real)) / 2
            (6 * patches - judge(backbone(fake)).mean()).backward()
            generator_adam.step()
    finally:
        torch.set_default_dtype(torch.float32)
    ours = [part.state_dict() for part in (model.generator, model.discriminator)]
    torch.testing.assert_close(
        ours, [generator.state_dict(), critic.state_dict()], atol=1e-6, rtol=0
    )


@pytest.mark.parametrize("preset", [[], ["--preset=projected-gan"]])
@pytest.mark.parametrize("start", ["--finetune", "--ckpt_path"])
def test_a_released_checkpoint_keeps_its_discriminator_under_the_preset(photos, start, preset):
    saved = torch.load(REPOSITORY / "tests/formats/1/projected-gan/last.ckpt")
    saved["pl_gans"]["batch_size"] = 3  # Unlike that of any preset.
    torch.save(saved, source := "last.ckpt")
    flags = [flag for flag in TINY_FLAGS if "width" not in flag and "batch" not in flag]
    flags += [*preset, f"--data.root={photos}", *small_backbone(photos), "--trainer.max_steps=3"]
    main(["fit", f"{start}={source}", *flags])
    model = pl_gans.load(*Path("runs").iterdir())
    assert_identical(weights(model.projection), weights(pl_gans.load(source).projection))
    assert isinstance(model.projection, projected.Projection)
    if start == "--ckpt_path":
        assert model.patch_weight == 0 and model.augment.operations == ("color", "translation")
        assert torch.load(*Path().glob("runs/*/last.ckpt"))["pl_gans"]["batch_size"] == 3
