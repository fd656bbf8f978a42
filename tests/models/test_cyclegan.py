"""CycleGAN, its history and its importer."""

import copy

import numpy as np
import pytest
import torch
import torch.nn.functional as F
from hypothesis import given
from hypothesis import strategies as st
from torch.utils.data import DataLoader, TensorDataset

import pl_gans
from benchmarks.plain_translators import resnet
from pl_gans.cli import main
from pl_gans.errors import InputError
from pl_gans.models.cyclegan.pool import ImagePool
from pl_gans.transforms import tiled, to_float, to_uint8
from tests.drawn import pictures
from tests.families import FAMILIES
from tests.support import (
    assert_identical,
    assert_within_a_level,
    descend,
    loader,
    plain_sgd,
    saved_state,
    size_of,
    stop_at,
    trainer,
    weights,
)


def cyclegan(**options):
    return pl_gans.CycleGANModule(
        **{"image_size": 32, "width": 2, "blocks": 1, "seed": 1} | options
    )


def test_parameter_counts():
    with torch.device("meta"):
        large, small = pl_gans.CycleGANModule(), pl_gans.CycleGANModule(128)
    assert [size_of(part) for part in large.generator.values()] == [11_378_179] * 2
    assert [size_of(part) for part in large.discriminator.values()] == [2_764_737] * 2
    assert size_of(small.generator["a"]) == 7_837_699


@pytest.mark.parametrize("identity", [0.5, 0])
def test_steps_equal_a_hand_written_loop(identity):
    recipe = plain_sgd("generator", "discriminator", rate=1e-3)
    model, passes = (
        cyclegan(history_size=0, identity_weight=identity, optimization=recipe).double(),
        [],
    )
    draws, judges = copy.deepcopy((model.generator, model.discriminator))
    model.generator["a"].register_forward_hook(lambda *_: passes.append(1))
    batches = [to_float(pictures(4, 32, 32, seed=seed)).double().chunk(2) for seed in range(2)]
    trainer(2, precision="64-true").fit(model, loader(batches))

    for a, b in batches:
        fake_b, fake_a = draws["b"](a), draws["a"](b)
        fooling = (judges["b"](fake_b) - 1).square().mean() + (
            judges["a"](fake_a) - 1
        ).square().mean()
        cycle = F.l1_loss(draws["a"](fake_b), a) + F.l1_loss(draws["b"](fake_a), b)
        same = F.l1_loss(draws["a"](a), a) + F.l1_loss(draws["b"](b), b)
        descend(fooling + 10 * cycle + 10 * identity * same, draws, rate=1e-3)
        errors = [
            (judges[key](real) - 1).square().mean() + judges[key](fake.detach()).square().mean()
            for key, real, fake in (("a", a, fake_a), ("b", b, fake_b))
        ]
        descend(sum(errors) / 2, judges, rate=1e-3)
    torch.testing.assert_close(weights(model.generator), weights(draws), atol=1e-6, rtol=0)
    torch.testing.assert_close(weights(model.discriminator), weights(judges), atol=1e-6, rtol=0)
    assert len(passes) == 2 * (3 if identity else 2)


@given(st.integers(1, 6), st.integers(1, 5))
def test_the_history_fills_and_then_swaps_half_without_losing_an_image(size, batch):
    torch.manual_seed(0)
    history, images = ImagePool(size), torch.arange(1.0, 301).view(-1, 1, 1, 1)
    given = torch.cat([history(part) for part in images.split(batch)])
    assert_identical(given[:size], images[:size])
    swapped = given[given != images]
    assert 0.38 < len(swapped) / 300 < 0.62 and (given <= images).all()
    assert (
        len({*swapped.tolist(), *history.state["images"].flatten().tolist()}) == len(swapped) + size
    )


def test_the_history_never_keeps_a_bad_image():
    history = ImagePool(2)
    history(torch.tensor([1, torch.nan, 2, torch.inf, torch.nan]).view(-1, 1, 1, 1))
    assert history.state["images"].flatten().tolist() == [1, 2]


def test_each_domains_history_is_in_the_checkpoint(photos):
    model, run = cyclegan(history_size=5), trainer(1, enable_checkpointing=True)
    run.fit(model, FAMILIES["cyclegan"].data(photos))
    (saved,) = saved_state(run.checkpoint_callback.last_model_path)["ranks"]
    assert saved["history.a.count"] == 4 and saved["history.a.images"].shape == (5, 3, 32, 32)
    assert not torch.equal(saved["history.a.images"], saved["history.b.images"])


def test_both_rates_decay_as_published_and_alike_across_a_resume():
    def rates(epochs, resume=None, stop=0):
        model, seen = cyclegan(), []
        model.train_batch = lambda _: seen.append(
            [part.param_groups[0]["lr"] for part in run.optimizers]
        )
        run = trainer(max_epochs=epochs, enable_checkpointing=True, callbacks=[stop_at(stop)])
        run.fit(model, loader([torch.zeros(2, 1, 3, 32, 32).unbind()] * 2), ckpt_path=resume)
        return seen, run.checkpoint_callback.last_model_path

    first, path = rates(200, stop=260)
    expected = [
        [2e-4 * (1 - max(0, epoch - 100) / 101)] * 2 for epoch in range(1, 201) for _ in "12"
    ]
    np.testing.assert_allclose(first + rates(200, path)[0], expected)
    with pytest.warns(UserWarning, match="learning rate is spent after 398 steps"):
        rates(220, path)


def test_the_authors_files_are_imported_singly_or_together():
    stocks = {"b": resnet(3, 2).eval(), "a": resnet(3, 2, dropout=True).eval()}
    unused = {"model.2.running_mean": torch.ones(3), "model.2.running_var": torch.ones(3)}
    torch.save(stocks["b"].state_dict() | unused, "latest_net_G_A.pth")
    torch.save(stocks["a"].state_dict(), "latest_net_G_B.pth")
    main(["import", "cyclegan", "latest_net_G_B.pth", "latest_net_G_A.pth", "--out=both"])
    main(["import", "cyclegan", "latest_net_G_B.pth", "--out=one"])
    images = pictures(2, 24, 36)
    for domain, stock in stocks.items():
        assert_within_a_level(
            pl_gans.load("both").translate(images, domain), to_uint8(stock(to_float(images)))
        )
    assert_identical(
        pl_gans.load("one").translate(images), pl_gans.load("both").translate(images, "a")
    )
    with pytest.raises(InputError, match="to must be one of 'a', not 'b'"):
        pl_gans.load("one").translate(images, "b")


def test_tiles_join_without_seams():
    model, image = cyclegan(width=4, blocks=2), pictures(1, 384, 512)
    image[..., :200] //= 3
    whole, parts = (model.translate(image, tile=tile).float() for tile in (1024, 128))
    separate = tiled(model.translate, image, 128, model.task.tiling.margin)
    error = (parts - whole).abs()
    assert 0 < error.mean() < 0.6 * (separate - whole).abs().mean()
    across, within = (error[..., column] - error[..., column - 1] for column in (384, 400))
    assert across.abs().mean() < 1.2 * within.abs().mean()


@pytest.mark.slow
def test_it_learns_to_swap_two_colours():
    shade = pictures(40, 24, 24, 1)
    red, blue = (
        shade * torch.tensor(color).byte().view(3, 1, 1) for color in ([1, 0, 0], [0, 0, 1])
    )
    fast = {name: {"lr": 2e-3, "schedule": None} for name in ("generator", "discriminator")}
    model = cyclegan(image_size=24, width=4, identity_weight=0, optimization=fast)
    trainer(200).fit(model, DataLoader(TensorDataset(red[:16], blue[16:32]), 2, shuffle=True))
    for source, domain, channel in ((red, "b", 2), (blue, "a", 0)):
        means = model.translate(source[32:], domain).float().mean((0, 2, 3))
        assert means[channel] > 90 and means[2 - channel] < 30


def test_a_generator_between_unequal_channels_is_imported():
    stock, images = resnet(3, 2).eval(), pictures(2, 24, 36, 1)
    stock.model[1] = torch.nn.Conv2d(1, 3, 7)
    for name, domain in (("G_A", "b"), ("G_B", "a")):
        torch.save(stock.state_dict(), f"{name}.pth")
        main(["import", "cyclegan", f"{name}.pth", f"--out={name}"])
        result = pl_gans.load(name).translate(images, domain)
        assert_within_a_level(result, to_uint8(stock(to_float(images))))
