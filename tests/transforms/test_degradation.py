"""The second-order degradation and its parts."""

import io
import math

import numpy as np
import pytest
import torch
import torch.nn.functional as F
from kornia.filters import filter2d
from PIL import Image
from scipy import ndimage, special, stats

from pl_gans.errors import InputError
from pl_gans.transforms import DegradationPass, SecondOrderDegradation, resize, sharpen
from pl_gans.transforms.blur import (
    bell_kernels,
    blur,
    random_blur_kernels,
    random_ringing_kernels,
    sinc_kernels,
)
from pl_gans.transforms.degradation import area_resize, gaussian_noise, jpeg, poisson_noise
from tests.drawn import pictures


def decibels(first, second):
    return -10 * math.log10(F.mse_loss(first, second))


def test_a_gaussian_kernel_is_the_density_with_the_turned_covariance():
    angle, side = 0.6, 15
    turn = np.array([[math.cos(angle), -math.sin(angle)], [math.sin(angle), math.cos(angle)]])
    density = stats.multivariate_normal(cov=turn @ np.diag([2.5**2, 0.8**2]) @ turn.T)
    expected = density.pdf(np.dstack(np.meshgrid(*[np.arange(-7, 8)] * 2)))
    (kernel,) = bell_kernels(*map(torch.tensor, ([side], [[2.5, 0.8]], [angle], [1.0], [False])))
    np.testing.assert_allclose(kernel, np.pad(expected / expected.sum(), 3), atol=1e-7)


def test_generalised_and_plateau_kernels_follow_their_formulas():
    settings = [21, 21], [[2.0, 2.0]] * 2, [0.0, 0.0], [3.0, 1.5], [False, True]
    kernels = bell_kernels(*map(torch.tensor, settings))
    ratios = kernels[:, 10, 13] / kernels[:, 10, 10]
    assert ratios.tolist() == pytest.approx([math.exp(-(2.25**3) / 2), 1 / (1 + 2.25**1.5)], 1e-4)


def test_a_sinc_kernel_follows_its_formula_and_keeps_its_negative_lobes():
    radii, cutoff = np.hypot(*np.mgrid[-6:7, -6:7]), 2.0
    expected = cutoff * special.j1(cutoff * radii) / (2 * math.pi * radii.clip(1))
    expected[6, 6] = cutoff**2 / (4 * math.pi)
    (kernel,) = sinc_kernels(torch.tensor([13]), torch.tensor([cutoff]))
    np.testing.assert_allclose(kernel, np.pad(expected / expected.sum(), 4), atol=1e-6)
    assert kernel.min() < -0.01


def test_kernels_are_drawn_in_the_published_shares():
    bells = random_blur_kernels(4000, (1, 3), sinc=0)
    isotropic = (bells - bells.mT).abs().amax((1, 2)) < 1e-6
    assert isotropic.float().mean() == pytest.approx(0.45 + 0.12 + 0.12, abs=0.03)
    kernels = random_blur_kernels(4000, (0.2, 3))
    torch.testing.assert_close(kernels.sum((1, 2)), torch.ones(4000))
    sincs = kernels[kernels.amin((1, 2)) < 0]
    assert len(sincs) / 4000 == pytest.approx(0.1, abs=0.02)
    assert set((sincs[:, 10] != 0).sum(1).tolist()) == set(range(7, 22, 2))
    identities = random_ringing_kernels(4000, 0.8).count_nonzero((1, 2)) == 1
    assert identities.float().mean() == pytest.approx(0.2, abs=0.03)


@pytest.mark.parametrize("size", [(37, 50), (4, 30), (1, 2)])
def test_each_image_is_blurred_by_its_own_kernel_at_any_size(size):
    images, kernels = torch.rand(2, 3, *size), torch.rand(2, 21, 21) / 220
    result = blur(images, kernels)
    for image, kernel, actual in zip(images, kernels, result):
        expected = ndimage.correlate(image, kernel[None], mode="mirror")
        np.testing.assert_allclose(actual, expected, atol=1e-5)
    if min(size) > 10:
        torch.testing.assert_close(result, filter2d(images, kernels))


def test_sharpening_is_the_masked_unsharp_filter():
    def smooth(planes):
        return ndimage.gaussian_filter(planes, 8, mode="mirror", radius=25, axes=(2, 3))

    images = pictures(2, 20, 70)
    photo = images.numpy() / 255
    detail = photo - smooth(photo)
    mask = smooth((abs(detail) > 10 / 255) * 1.0)
    expected = mask * (photo + detail / 2).clip(0, 1) + (1 - mask) * photo
    np.testing.assert_allclose((sharpen(images) + 1) / 2, expected, atol=1e-3)
    assert abs(expected - photo).max() > 0.05


@pytest.mark.parametrize("size", [(5, 31), (40, 9), (23, 17)])
def test_area_resizing_by_products_is_torchs(size):
    images = torch.rand(2, 3, 23, 17)
    torch.testing.assert_close(area_resize(images, size), F.interpolate(images, size, mode="area"))


@pytest.mark.parametrize("channels", [1, 3])
def test_jpeg_is_near_pillows_at_each_images_quality(channels):
    image = pictures(1, 45, 70, channels)
    results = jpeg(image.expand(2, -1, -1, -1) / 255, torch.tensor([15.0, 90.0]))
    Image.fromarray(image[0].permute(1, 2, 0).squeeze(2).numpy()).save(
        file := io.BytesIO(), "jpeg", quality=15
    )
    theirs = torch.tensor(np.atleast_3d(Image.open(file))).permute(2, 0, 1) / 255
    clean = image[0] / 255
    assert decibels(results[0], theirs) > decibels(clean, theirs) + 3
    assert decibels(results[1], clean) > decibels(results[0], clean) + 6


def test_noise_has_the_stated_strength_and_is_grey_where_asked():
    images, grey = torch.full((3, 3, 128, 128), 0.4), torch.tensor([False, True, True])
    images[:, :, 0, :40] = torch.arange(40) / 255  # 41 levels stand for 64 photons.
    gains = torch.tensor([0.05, 0.1, 0.1])
    for add, unit in ((gaussian_noise, 1), (poisson_noise, math.sqrt(0.4 / 64))):
        noise = (add(images, gains, grey) - images)[:, :, 1:]
        torch.testing.assert_close(noise.std((1, 2, 3)), gains * unit, rtol=0.03, atol=0)
        assert (noise[:, 0] == noise[:, 2]).all((1, 2)).tolist() == grey.tolist()
        assert not torch.equal(noise[1], noise[2])


@pytest.mark.parametrize(
    "scale, channels, size", [(4, 3, (50, 67)), (1, 1, (9, 30)), (8, 3, (8, 8))]
)
def test_results_have_the_small_size_and_follow_the_seed_in_any_precision(scale, channels, size):
    images, degrade = pictures(2, *size, channels), SecondOrderDegradation(scale)
    for seed in range(8):
        torch.manual_seed(seed)
        first = degrade(images)
        torch.manual_seed(seed)
        with torch.autocast("cpu", torch.bfloat16):
            assert torch.equal(degrade(images), first)
        assert first.dtype == torch.uint8
        assert first.shape == (2, channels, size[0] // scale, size[1] // scale)


def test_mild_settings_come_near_a_clean_shrink_and_the_published_ones_do_not():
    mild = DegradationPass(0, (1, 1), (0, 0, 1), (1, 1), (0, 0), (0, 0), 0, (100, 100))
    images = pictures(4, 128, 128, 1)  # Grey, since even the best JPEG halves the chroma.
    clean = resize(images, 64, "bicubic") / 255
    near = SecondOrderDegradation(2, mild, mild, ringing_probability=0)
    assert min(decibels(near(images) / 255, clean) for _ in range(5)) > 35
    assert 15 < decibels(SecondOrderDegradation(2)(images) / 255, clean) < 32


def test_other_channel_counts_are_refused():
    with pytest.raises(InputError, match="1 or 3 channels"):
        SecondOrderDegradation()(pictures(1, 32, 32, 4))
