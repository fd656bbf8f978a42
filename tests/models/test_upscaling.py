"""Super-resolution: its data, its scores, SRGAN and CSD."""

import copy
from pathlib import Path

import numpy as np
import pytest
import torch
import torch.nn.functional as F
from hypothesis import given
from hypothesis import strategies as st
from PIL import Image
from torchvision.transforms.functional import normalize

import pl_gans
from pl_gans.data import read_image
from pl_gans.errors import InputError
from pl_gans.losses import VGGFeatures
from pl_gans.metrics import luma_psnr, luma_ssim
from pl_gans.randomness import seeded
from pl_gans.transforms import resize, to_float, to_uint8
from tests.drawn import pictures, write, write_vgg
from tests.families import FAMILIES
from tests.support import (
    assert_within_a_level,
    descend,
    loader,
    plain_sgd,
    size_of,
    trainer,
    weights,
)


def crops(root="set", **options):
    return pl_gans.SuperResolutionDataModule(root, **{"batch_size": 4, "image_size": 32} | options)


def by_pillow(image, height, width):
    picture = Image.fromarray(image.permute(1, 2, 0).numpy()).resize((width, height), Image.BICUBIC)
    return torch.from_numpy(np.array(picture)).permute(2, 0, 1)


def first_batch(data):
    return data.on_after_batch_transfer(next(iter(data.train_dataloader())), 0)


@pytest.mark.parametrize("scale", [2, 3, 4, 8])
def test_small_crops_are_antialiased_shrinks_of_the_large_ones(scale):
    write(Path("set/1.png"), np.random.default_rng(0).integers(64, 192, (70, 90, 3)))
    batch = first_batch(crops(image_size=(48, 50), scale=scale))
    assert batch["high"].shape[2:] == (48, 50 // scale * scale)
    for low, high in zip(to_uint8(batch["low"]), to_uint8(batch["high"])):
        assert_within_a_level(low, by_pillow(high, *low.shape[1:]))


def test_crops_reach_every_place_and_all_eight_turns():
    rows, columns = np.mgrid[:9, :10]
    write(Path("set/1.png"), np.dstack([rows, columns, rows]))
    high = to_uint8(first_batch(crops(batch_size=1000, image_size=8))["high"])
    assert len(high.unique(dim=0)) == 2 * 3 * 8


@pytest.mark.parametrize(
    "high, low",
    [
        ("HR/{}.png", "LR/{}.png"),
        ("train/hr/{}_HR.png", "train/lr/{}_LR.png"),
        ("DIV2K_train_HR/{}.png", "DIV2K_train_LR_bicubic/X3/{}x3.png"),
        ("SRF_3/target/{}.png", "SRF_3/data/{}.png"),
    ],
)
def test_ready_made_pairs_are_used_and_stay_aligned(high, low):
    for index in range(2):
        small = pictures(1, 15 + index, 22, seed=index)[0].permute(1, 2, 0).numpy()
        write(Path("set", low.format(index)), 255 - small)
        write(
            Path("set", high.format(index)),
            np.pad(small.repeat(3, 0).repeat(3, 1), [(0, 2), (0, 1), (0, 0)]),
        )
    data = crops(scale=3, batch_size=16)
    for batch in (
        first_batch(data),
        data.on_after_batch_transfer(next(iter(data.val_dataloader())), 0),
    ):
        torch.testing.assert_close(F.interpolate(batch["low"], scale_factor=3), -batch["high"])


@pytest.mark.parametrize(
    "files, message",
    [
        ({"1.png": 40, "2.png": 20}, "2.png: 20x20 is smaller than 32x32"),
        ({"HR/1.png": 40, "LR/1.png": 20}, "40x40 is not 4 times its partner's 20x20"),
        ({"other/1.png": 160, "Set5/LR_bicubic/2.png": 40}, "low-resolution copy"),
    ],
)
def test_unusable_photos_are_named(files, message):
    for name, side in files.items():
        write(Path("set", name), np.zeros((side, side)))
    with pytest.raises(InputError, match=message):
        crops().setup()


@given(st.integers(0, 6), st.integers(0, 99))
def test_luma_scores_follow_the_protocol(border, seed):
    output, target = pictures(4, 25, 31, seed=seed).chunk(2)
    window = np.exp(-((np.arange(11) - 5) ** 2) / 4.5)
    window = np.outer(window, window) / window.sum() ** 2

    def blur(plane):
        return (np.lib.stride_tricks.sliding_window_view(plane, (11, 11)) * window).sum((2, 3))

    for index in range(2):
        x, y = (
            (16 + images[index].permute(1, 2, 0).numpy() / 255 @ [65.481, 128.553, 24.966])[
                border : 25 - border, border : 31 - border
            ]
            for images in (output, target)
        )
        decibels = 20 * np.log10(255 / np.sqrt(((x - y) ** 2).mean()))
        assert luma_psnr(output, target, border=border)[index].item() == pytest.approx(
            decibels, abs=1e-3
        )
        u, v = blur(x), blur(y)
        structure = (2 * (blur(x * y) - u * v) + 58.5225) / (
            blur(x * x + y * y) - u * u - v * v + 58.5225
        )
        similarity = ((2 * u * v + 6.5025) / (u * u + v * v + 6.5025) * structure).mean()
        assert luma_ssim(output, target, border)[index].item() == pytest.approx(
            similarity, abs=1e-3
        )


def test_scores_refuse_floats():
    with pytest.raises(InputError, match="uint8"):
        luma_psnr(torch.zeros(1, 3, 9, 9), torch.zeros(1, 3, 9, 9))


def test_vgg_features_equal_torchvisions():
    from safetensors.torch import save_file
    from torchvision.models.vgg import make_layers

    stock, images = (
        make_layers([4, 4, "M", 5, 5, "M", *[*[6] * 4, "M"] * 3]),
        torch.randn(1, 3, 32, 32),
    )
    save_file({f"features.{key}": value for key, value in stock.state_dict().items()}, "vgg19")
    ours = VGGFeatures(weights="vgg19")
    torch.testing.assert_close(ours(images), stock[:36](images))
    torch.testing.assert_close(
        ours.stages(images), [stock[: index + 1](images) for index in (1, 6, 11, 20, 29)]
    )


def test_parameter_counts():
    with torch.device("meta"):
        paper = pl_gans.SRGANModule()
        compact = [pl_gans.SRGANModule(recipe="compact", scale=scale) for scale in (2, 4, 8)]
        slimmable = [
            pl_gans.CSDModule(scale=scale, width=width) for scale in (4, 2) for width in (256, 64)
        ]
    assert (size_of(paper.generator), size_of(paper.discriminator)) == (1_549_462, 23_565_505)
    assert [size_of(model.generator) for model in compact] == [586_506, 734_219, 881_932]
    assert size_of(compact[0].discriminator) == 5_215_425
    assert list(map(size_of, slimmable)) == [43_089_923, 2_699_267, 40_729_603, 2_551_555]


def pairs(count):
    highs = [to_float(pictures(3, 32, 32, seed=seed)) for seed in range(count)]
    return [(resize(high, 8, "bicubic"), high) for high in highs]


@pytest.mark.parametrize("name", ["srgan", "srgan-compact"])
def test_srgans_steps_equal_a_hand_written_loop(name, photos):
    large = {"adversarial_weight": 0.5, "feature_weight": 3.0}
    options = large | ({"variation_weight": 2.0} if name != "srgan" else {})
    model = FAMILIES[name].build(
        photos, optimization=plain_sgd("generator", "discriminator"), **options
    )
    generator, critic = copy.deepcopy((model.generator, model.discriminator))
    trainer(3).fit(model, loader(pairs(3)))
    vgg = model.pretrained["vgg"]

    for step, (low, high) in enumerate(pairs(3)):
        fake = generator(low)
        x, y = (fake + 1) / 2, (high + 1) / 2
        if name == "srgan" and step == 0:
            descend(F.mse_loss(fake, high), generator)
        elif name == "srgan":
            right = critic(high).sigmoid().log() + (1 - critic(fake.detach()).sigmoid()).log()
            descend(-right.mean(), critic)
            maps = (
                vgg(normalize(part, [0.485, 0.456, 0.406], [0.229, 0.224, 0.225]))
                for part in (x, y)
            )
            descend(3 * F.mse_loss(*maps) - 0.5 * critic(fake).sigmoid().log().mean(), generator)
        else:
            descend(
                1 - critic(high).sigmoid().mean() + critic(fake.detach()).sigmoid().mean(), critic
            )
            variation = F.mse_loss(x[:, :, 1:], x[:, :, :-1]) + F.mse_loss(x[..., 1:], x[..., :-1])
            features = F.mse_loss(F.max_pool2d(vgg(x), 2), F.max_pool2d(vgg(y), 2))
            fooling = (1 - critic(fake).sigmoid()).mean()
            descend(F.mse_loss(x, y) + 3 * features + 0.5 * fooling + 4 * variation, generator)
    for ours, theirs in ((model.generator, generator), (model.discriminator, critic)):
        torch.testing.assert_close(ours.state_dict(), theirs.state_dict(), atol=1e-4, rtol=1e-3)


def test_csds_steps_equal_a_hand_written_loop(photos):
    model = FAMILIES["csd"].build(
        photos, teacher_steps=2, optimization=plain_sgd("generator", rate=1e-4)
    )
    network = copy.deepcopy(model.generator)
    trainer(3).fit(model, loader(pairs(3)))

    def stages(images):
        return model.pretrained["vgg"].stages(images)

    for step, (low, high) in enumerate(pairs(3)):
        with seeded(1, "step", step, 0):
            negatives = resize(low[torch.randperm(3)[:2]], 32, "bicubic")
        student, teacher, high, negatives = (
            (part + 1) * 127.5 for part in (network(low, 2), network(low, 8), high, negatives)
        )
        loss = (step < 2) * F.l1_loss(teacher, high)
        if step:
            maps = zip(
                (32, 16, 8, 4, 1), stages(student), stages(teacher.detach()), stages(negatives)
            )
            ratios = [
                F.l1_loss(s, t) / (sum((s - one).abs().mean() for one in n) + 1e-7) / divisor
                for divisor, s, t, n in maps
            ]
            loss = loss + F.l1_loss(student, high) + 200 * sum(ratios)
        descend(loss, network, rate=1e-4)
    torch.testing.assert_close(weights(model.generator), weights(network), atol=1e-5, rtol=1e-3)


@pytest.mark.parametrize("scale", [2, 3, 8])
def test_the_cut_out_student_equals_the_sliced_network(scale, photos):
    model, images = FAMILIES["csd"].build(photos, scale=scale), pictures(2, 9, 11)
    student = pl_gans.load(pl_gans.export(model, "student"))
    assert size_of(student) < size_of(model) / 6
    torch.testing.assert_close(student(to_float(images)), model.generator(to_float(images), 2))
    assert not torch.equal(model.upscale(images), model.upscale(images, teacher=True))


@pytest.mark.parametrize("name", ["srgan", "csd"])
@pytest.mark.parametrize("scale", [2, 3, 4, 8])
def test_each_scale_trains_and_tiles_equal_the_whole(name, scale, photos):
    model, image = FAMILIES[name].build(photos, scale=scale, blocks=2), pictures(1, 45, 52)
    trainer(2, limit_val_batches=1).fit(model, crops(photos, scale=scale))
    whole = model.upscale(image)
    assert whole.shape == (1, 3, 45 * scale, 52 * scale) and whole.float().std() > 0
    assert_within_a_level(model.upscale(image, tile=16), whole)

    point = torch.zeros(1, 3, 41, 41, requires_grad=True)
    model(point)[..., 20 * scale : 21 * scale, 20 * scale : 21 * scale].sum().backward()
    assert (point.grad.abs().sum((0, 1)).nonzero() - 20).abs().max() <= model.task.tiling.margin


def test_the_ensemble_treats_all_turns_alike(photos):
    model, image = FAMILIES["csd"].build(photos), pictures(1, 9, 12)
    result = model.upscale(image, ensemble=True)
    assert_within_a_level(
        model.upscale(image.rot90(1, (2, 3)), ensemble=True), result.rot90(1, (2, 3))
    )


def test_validation_logs_means_over_whole_images(photos):
    write(Path("set/1.png"), pictures(1, 50, 67)[0].permute(1, 2, 0))
    write(Path("set/2.png"), pictures(1, 41, 36)[0].permute(1, 2, 0) // 4)
    widths = [64, 64, 128, 128, 256, 256, 256, *[512] * 6]
    model = FAMILIES["srgan"].build(photos, lpips=True, lpips_weights=write_vgg("vgg16", widths))
    (scores,) = trainer().validate(model, crops(), verbose=False)
    highs = read_image("set/1.png")[None, :, :48, :64], read_image("set/2.png")[None, :, :40]
    outputs = [
        model.upscale(resize(high, (high.shape[2] // 4, high.shape[3] // 4), "bicubic"))
        for high in highs
    ]
    expected = torch.cat([luma_psnr(*pair, border=4) for pair in zip(outputs, highs)]).mean()
    assert scores["val/psnr"] == pytest.approx(expected.item(), abs=1e-3)
    assert scores["val/lpips"] > 0 and {"val/ssim", "val/bicubic_psnr"} < scores.keys()


def test_a_run_that_ends_within_pretraining_says_so(photos):
    with pytest.warns(UserWarning, match="begin at step 9. Lower pretraining_steps"):
        trainer(1).fit(FAMILIES["srgan"].build(photos, pretraining_steps=9), crops(photos))


@pytest.mark.slow
@pytest.mark.parametrize("name, score", [("srgan", "val/psnr"), ("csd", "val/student_psnr")])
def test_it_learns_to_sharpen_blocks_better_than_bicubic(name, score, photos):
    for index in range(8):
        blocks = np.random.default_rng(index).choice([60, 190], (10, 10))
        write(
            Path(f"set/{'train' if index else 'val'}/{index}.png"), blocks.repeat(6, 0).repeat(6, 1)
        )
    options = (
        {"bicubic_skip": True, "width": 8, "pretraining_steps": 400}
        if name == "srgan"
        else {"width": 16, "student_share": 0.5, "contrastive_weight": 2}
    )
    model = FAMILIES[name].build(
        photos, scale=2, channels=1, optimization={"generator": {"lr": 3e-3}}, **options
    )
    run = trainer(401)
    run.fit(model, crops(scale=2, channels=1))
    assert run.callback_metrics[score] > run.callback_metrics["val/bicubic_psnr"] + 1
