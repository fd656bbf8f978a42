"""What all upscalers share in validation, previews and `generate`."""

from functools import partial
from pathlib import Path
from unittest import mock

import pytest
import torch
from torch import nn
from tqdm import tqdm

from pl_gans.core.examples import Examples
from pl_gans.metrics import luma_psnr
from pl_gans.tasks import Upscaler
from pl_gans.tasks.mapping import Tiling
from pl_gans.transforms import resize
from tests.drawn import pictures, write
from tests.families import FAMILIES
from tests.support import assert_identical, trainer


def doubler(**options):
    network = nn.Sequential(nn.Conv2d(3, 12, 1), nn.PixelShuffle(2))
    return Upscaler(network, (3, 16, 16), 2, Tiling(1, 0, 2), **options)


def test_a_fit_scores_bicubic_once_for_each_photo(photos):
    family = FAMILIES["srgan"]
    model, run = family.build(photos), trainer(9, limit_val_batches=4)
    with mock.patch("pl_gans.tasks.upscaler.resize", wraps=resize) as enlarging:
        run.fit(model, family.data(photos))
    assert run.current_epoch == 3 and enlarging.call_count == 4
    (fresh,) = trainer(limit_val_batches=4).validate(family.build(photos), family.data(photos))
    assert run.callback_metrics["val/bicubic_psnr"] == pytest.approx(fresh["val/bicubic_psnr"])


def test_remembered_scores_are_never_those_of_another_pair():
    task, lows, highs = doubler(), pictures(2, 12, 12).split(1), pictures(2, 24, 24).split(1)
    for low, high in [(low, high) for low in lows for high in highs] * 2:
        expected = luma_psnr(resize(low, 24, "bicubic"), high, 2)
        assert_identical(task.scores({"low": low, "high": high}, {})["bicubic_psnr"], expected)


def test_previews_show_the_damage_of_training_and_keep_it_fixed(photos):
    examples = Examples(FAMILIES["srgan"].data(photos))
    clean = doubler().preview(examples, 2, 0)
    first, second = (doubler(degradation="second-order").preview(examples, 2, 0) for _ in "12")
    assert torch.equal(first[:, 0], second[:, 0]) and not torch.equal(first[:, 0], clean[:, 0])
    assert torch.equal(first[:, 2], clean[:, 2])


def test_large_files_go_through_in_tiles_that_a_bar_counts(capsys):
    write(Path("in/photo.png"), pictures(1, 60, 100)[0].permute(1, 2, 0))
    task, sides = doubler(tile=20), []
    task.generator.register_forward_pre_hook(lambda _, given: sides.extend(given[0].shape[2:]))
    at_once = partial(tqdm, delay=0)
    with mock.patch(
        "pl_gans.transforms.tiling.tqdm", lambda items, name, **_: at_once(items, name)
    ):
        task.generate_files(Path("in"), Path("out"))
    assert max(sides) == 20 and "15/15" in capsys.readouterr().err
