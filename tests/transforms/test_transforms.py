"""Batch transforms, always on non-square input."""

import numpy as np
import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st
from PIL import Image
from torch.utils._python_dispatch import TorchDispatchMode
from torchvision.transforms.v2 import functional as vision

from pl_gans import transforms as T
from pl_gans.errors import InputError
from pl_gans.transforms import adaptive
from tests.support import assert_identical


def pictures(count=4, channels=3, height=12, width=20):
    return torch.randint(256, (count, channels, height, width), dtype=torch.uint8)


def ramps(count, height, width):
    """Channel 0 holds the row and channel 1 the column."""
    grid = torch.meshgrid(torch.arange(float(height)), torch.arange(float(width)), indexing="ij")
    return torch.stack(grid).expand(count, -1, -1, -1)


def strong_ada():
    augment = T.AdaptiveAugment()
    augment.strength.fill_(1)
    return augment


RANDOM = {
    "flip": T.random_flip,
    "crop": lambda images: T.random_crop(images, (6, 9)),
    "resize and crop": lambda images: T.resize_and_crop(images, (16, 26), (12, 20)),
    "resized crop": lambda images: T.random_resized_crop(images, (6, 9)),
    "color": T.DiffAugment(["color"]),
    "translation": T.DiffAugment(["translation"]),
    "cutout": T.DiffAugment(["cutout"]),
    "ada": strong_ada(),
}
FIXED = {
    "border": lambda images: T.shrink_with_border(images, 2),
    "pyramid": lambda images: T.pyramid(images)[0],
    "inception": T.inception_input,
    "imagenet": T.imagenet_input,
}


class CountOperations(TorchDispatchMode):
    count = 0

    def __torch_dispatch__(self, function, types, arguments=(), options=None):
        assert "_local_scalar_dense" not in str(function), "That would wait for the device."
        self.count += 1
        return function(*arguments, **options or {})


@pytest.mark.parametrize("name", RANDOM | FIXED)
def test_no_loop_over_the_batch_and_no_wait(name):
    counts = []
    for count in (2, 9):
        images = T.to_float(pictures(count))
        with CountOperations() as counter:
            (RANDOM | FIXED)[name](images)
        counts.append(counter.count)
    assert counts[0] == counts[1]


@pytest.mark.parametrize("name", sorted((RANDOM | FIXED).keys() - {"ada"}))
def test_everything_stays_on_the_images_device(name):
    assert (RANDOM | FIXED)[name](torch.empty(2, 3, 12, 20, device="meta")).is_meta


@pytest.mark.parametrize("name", RANDOM)
def test_draws_are_per_sample_and_shared_by_together(name):
    copies = T.to_float(pictures(1)).expand(32, -1, -1, -1)
    first, second = T.together(RANDOM[name], copies, copies.clone())
    assert_identical(first, second)
    assert len(first.unique(dim=0)) > 1
    assert not torch.equal(first, RANDOM[name](copies))


def test_together_aligns_other_channels_and_types():
    images = pictures()
    photo, mask = T.together(RANDOM["crop"], images, images[:, :1].float())
    assert_identical(photo[:, :1].float(), mask)


def test_flip_mirrors_about_half():
    images = pictures(400)
    flipped = T.random_flip(images)
    mirrored = (flipped == images.flip(3)).flatten(1).all(1)
    assert_identical(flipped[~mirrored], images[~mirrored])
    assert 160 < mirrored.sum() < 240


@given(st.integers(1, 6), st.integers(1, 9), st.integers(0, 2), st.integers(0, 3))
def test_crops_are_windows_and_reach_every_offset(height, width, rows, columns):
    torch.manual_seed(0)
    crops = T.random_crop(ramps(300, height + rows, width + columns), (height, width))
    assert_identical(crops - crops[:, :, :1, :1], ramps(300, height, width).contiguous())
    assert len(crops[:, :, 0, 0].unique(dim=0)) == (rows + 1) * (columns + 1)


def test_the_differentiable_crop_equals_the_fast_one():
    images = T.to_float(pictures())
    assert_identical(*T.together(RANDOM["crop"], images, images.clone().requires_grad_()))


def test_a_crop_larger_than_the_image_is_refused():
    with pytest.raises(InputError, match="20x12 from 12x20"):
        T.random_crop(pictures(), (20, 12))


@given(st.integers(2, 30), st.integers(2, 30))
def test_resize_agrees_with_pillow(height, width):
    image = pictures(1, 1, 24, 36)
    expected = Image.fromarray(image[0, 0].numpy()).resize(
        (width, height), Image.Resampling.BILINEAR
    )
    actual = T.resize(image, (height, width))[0, 0].numpy()
    assert np.abs(actual.astype(int) - np.asarray(expected)).max() <= 1


def test_a_whole_resized_crop_is_an_antialiased_resize():
    images = T.to_float(pictures(2, 3, 24, 36))
    actual = T.random_resized_crop(images, (6, 9), scale=(1, 1), ratio=(1, 1))
    torch.testing.assert_close(actual, T.resize(images, (6, 9)), atol=1e-4, rtol=0)


def test_resized_crops_have_the_asked_area_and_shape():
    crops = T.random_resized_crop(ramps(200, 60, 90), (20, 30), scale=(0.25, 0.25), ratio=(1, 1))
    assert (crops[:, 0, 15, 0] - crops[:, 0, 5, 0]).numpy() == pytest.approx(15, abs=0.1)
    assert (crops[:, 1, 0, 15] - crops[:, 1, 0, 5]).numpy() == pytest.approx(15, abs=0.1)


def test_border_keeps_the_size_and_frames_a_shrunk_copy():
    images = pictures()
    framed = T.shrink_with_border(images, (1, 3), fill=7)
    assert_identical(framed[:, :, 1:-1, 3:-3], T.resize(images, (10, 14)))
    assert framed.shape == images.shape and (framed[:, :, 0] == 7).all()


def test_pyramid_halves_and_leaves_no_aliases():
    stripes = (torch.arange(96) % 2).float().expand(1, 1, 64, 96)
    levels = T.pyramid(stripes)
    assert [level.shape[2:] for level in levels] == [(4 << n, 6 << n) for n in range(5)]
    assert all((level[..., 1:-1] - 0.5).abs().max() < 1e-5 for level in levels[:-1])


def test_pretrained_inputs_agree_with_torchvision():
    images = pictures()
    resized = vision.resize(images / 255, [299, 299])
    standard = vision.normalize(resized, [0.485, 0.456, 0.406], [0.229, 0.224, 0.225])
    torch.testing.assert_close(T.imagenet_input(images), standard, atol=1e-4, rtol=0)
    torch.testing.assert_close(T.inception_input(images), resized * 2 - 1, atol=1e-4, rtol=0)


def test_uint8_round_trips_and_clamps():
    levels = torch.arange(256, dtype=torch.uint8)
    assert_identical(T.to_uint8(T.to_float(levels)), levels)
    assert T.to_uint8(torch.tensor([-1.02, 1.02])).tolist() == [0, 255]


def test_diff_augment_color_is_the_papers_three_steps():
    images = torch.randn(4, 3, 12, 20)
    torch.manual_seed(1)
    actual = RANDOM["color"](images)
    torch.manual_seed(1)
    brightness, saturation, contrast = torch.rand(3, 4, 1, 1, 1)
    images = images + brightness - 0.5
    grey = images.mean(1, keepdim=True)
    images = grey + 2 * saturation * (images - grey)
    level = images.mean((1, 2, 3), keepdim=True)
    torch.testing.assert_close(actual, level + (contrast + 0.5) * (images - level))


def test_diff_augment_shifts_by_an_eighth_and_cuts_half_of_each_side():
    shifted = RANDOM["translation"](ramps(500, 16, 32))
    assert shifted[:, 0, 8, 16].unique().tolist() == list(range(6, 11))
    assert shifted[:, 1, 8, 16].unique().tolist() == list(range(12, 21))
    holes = (RANDOM["cutout"](torch.ones(500, 1, 16, 32)) == 0).sum((1, 2, 3))
    assert holes.max() == 8 * 16 and holes.min() >= 4 * 8


@pytest.mark.parametrize("channels", [1, 3, 4])
def test_ada_does_nothing_at_strength_zero_and_passes_gradients(channels):
    images = torch.randn(4, channels, 12, 20, requires_grad=True)
    torch.testing.assert_close(T.AdaptiveAugment()(images), images, atol=1e-4, rtol=0)
    strong_ada()(images).sum().backward()
    assert images.grad.abs().sum((1, 2, 3)).all()


def test_ada_rotations_do_not_distort_a_non_square_image(monkeypatch):
    monkeypatch.setattr(
        adaptive._Draws, "normal", lambda self, _, *lead: torch.zeros(*lead, self.count)
    )
    images = ramps(50, 64, 96)
    centre = adaptive._warp(images, adaptive._Draws(images, torch.ones(())))[:, :, 32:34, 48:50]
    jacobian = torch.stack([centre[..., 1, 0], centre[..., 0, 1]], 1) - centre[:, None, :, 0, 0]
    torch.testing.assert_close(
        jacobian @ jacobian.mT, torch.eye(2).expand(50, 2, 2), atol=1e-3, rtol=0
    )


def test_ada_hue_turns_about_the_grey_axis(monkeypatch):
    monkeypatch.setattr(adaptive._Draws, "normal", lambda self, _: torch.zeros(self.count))
    monkeypatch.setattr(adaptive._Draws, "choice", lambda self, _: torch.zeros(self.count))
    monkeypatch.setattr(
        adaptive._Draws, "uniform", lambda self, reach: torch.full((1,), 2 * reach / 3)
    )
    images = torch.randn(1, 3, 2, 3)
    turned = adaptive._recolor(images, adaptive._Draws(images, torch.ones(())))
    torch.testing.assert_close(turned, images.roll(1, 1))


def test_ada_strength_follows_the_sign_of_real_logits():
    augment, strengths = T.AdaptiveAugment(horizon=100), []
    for sign in (1.0, 0.7, 0.5, -1.0, -1.0):
        for _ in range(4):
            augment.observe(torch.tensor(sign), 8)
        augment.adapt()
        strengths.append(augment.strength.item())
    assert strengths == pytest.approx([0.32, 0.64, 0.32, 0, 0])
