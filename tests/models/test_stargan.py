"""StarGAN and its labels."""

import copy
from pathlib import Path

import pytest
import torch
import torch.nn.functional as F
from torch.utils.data import DataLoader, TensorDataset

import pl_gans
from pl_gans.cli import main
from pl_gans.data import read_image
from pl_gans.errors import InputError
from pl_gans.randomness import seeded
from pl_gans.transforms import to_float
from tests.drawn import pictures
from tests.support import (
    assert_identical,
    descend,
    finish,
    loader,
    plain_sgd,
    size_of,
    start,
    trainer,
    weights,
)

NAMES = ["Black_Hair", "Blond_Hair", "Male"]


def stargan(labels=NAMES, kind="attributes", **options):
    tiny = {"image_size": 16, "width": 2, "blocks": 1, "seed": 1}
    model = pl_gans.StarGANModule(**tiny | options)
    model.learn(labels=labels, kind=kind)
    return model


@pytest.mark.parametrize("size, count", [(128, 44_762_048), (256, 44_884_928)])
def test_parameter_counts(size, count):
    model = stargan(list("abcde"), image_size=size, width=64, blocks=6)
    assert size_of(model.generator) == 8_430_528 and size_of(model.discriminator) == count


@pytest.mark.parametrize("kind", ["attributes", "classes"])
def test_steps_equal_a_hand_written_loop(kind):
    model = stargan(kind=kind, critic_steps=2, optimization=plain_sgd("generator", "discriminator"))
    generator, critic = copy.deepcopy((model.generator, model.discriminator))
    labels = torch.eye(3)[[0, 1, 2, 2]] if kind == "classes" else torch.rand(4, 3).round()
    batches = [(to_float(pictures(4, 16, 16, seed=seed)), labels) for seed in range(3)]
    trainer(3).fit(model, loader(batches))

    def classify(logits, truth):
        if kind == "classes":
            return F.cross_entropy(logits, truth.argmax(1))
        return F.binary_cross_entropy(logits.sigmoid(), truth, reduction="none").sum(1).mean()

    for step, (real, label) in enumerate(batches):
        with seeded(1, "step", step, 0):
            target, share = label[torch.randperm(4)], torch.rand(4, 1, 1, 1)
        fake = generator(real, target).detach()
        blend = (share * real + (1 - share) * fake).requires_grad_()
        (slope,) = torch.autograd.grad(critic(blend)[0].sum(), blend, create_graph=True)
        penalty = (slope.flatten(1).norm(dim=1) - 1).square().mean()
        gap = critic(fake)[0].mean() - critic(real)[0].mean()
        descend(gap + classify(critic(real)[1], label) + 10 * penalty, critic)
        if step == 1:
            fake = generator(real, target)
            cycle = F.l1_loss(generator(fake, label), real)
            descend(
                -critic(fake)[0].mean() + classify(critic(fake)[1], target) + 10 * cycle, generator
            )
    torch.testing.assert_close(weights(model.generator), weights(generator), atol=1e-4, rtol=1e-3)
    torch.testing.assert_close(weights(model.discriminator), weights(critic), atol=1e-4, rtol=1e-3)


@pytest.mark.parametrize(
    "request_, expected",
    [
        ("Blond_Hair", [0, 1, 1]),
        (1, [0, 1, 1]),
        ("Male=0", [1, 0, 0]),
        (["Blond_Hair", "Male=0"], [0, 1, 0]),
        ({"Black_Hair": False}, [0, 0, 1]),
    ],
)
def test_attributes_not_named_stay_as_the_discriminator_reads_them(request_, expected):
    model, images = stargan(), pictures(2, 20, 30)
    last = model.discriminator.layers[-2]
    last.weight.data.zero_(), last.bias.data.fill_(1)
    model.discriminator.classify.weight.data[:] = torch.tensor([1, -1, 1]).view(3, 1, 1, 1)
    exported = pl_gans.load(pl_gans.export(model, "model"))
    assert_identical(
        exported.translate(images, request_), model.translate(images, torch.tensor(expected))
    )
    assert not torch.equal(
        exported.translate(images, request_), model.translate(images, 1 - torch.tensor(expected))
    )


def test_labels_follow_from_the_data_and_stay_text(photos, capsys):
    names = ["../<b>", "a=0", "夏 ☀"]
    pl_gans.export(stargan(names, "classes"), "model")
    assert (
        pl_gans.load("model").labels == names and "<b>" not in Path("model/README.md").read_text()
    )
    for index, name in enumerate(names):
        main(["generate", "model", f"--input={photos / '00000.png'}", "--to", name, "--overwrite"])
        expected = pl_gans.load("model").translate(photos / "00000.png", torch.eye(3)[index])
        assert_identical(read_image("samples/00000.png"), expected[0])
    with pytest.raises(InputError, match=r"must be one of '../<b>'.*not 'cat'"):
        pl_gans.load("model").translate(pictures(1, 16, 16), "cat")
    with pytest.raises(InputError, match=r"differ in their labels.*'x'"):
        trainer(1).fit(
            pl_gans.load("model"),
            pl_gans.LabelledImageDataModule(photos.with_name("classes"), 4, 16),
        )


def test_what_cannot_work_is_refused():
    data = TensorDataset(torch.zeros(4, 3, 16, 16), torch.arange(4) % 3)
    with pytest.raises(InputError, match="at least 2 images"):
        trainer(1).fit(stargan(kind="classes"), DataLoader(data, 1))
    with pytest.raises(InputError, match="builds its networks from its data"):
        trainer(1).fit(pl_gans.StarGANModule(16), DataLoader(data, 2))
    with pytest.raises(InputError, match="exclusive_groups"):
        stargan(exclusive_groups=[["Male", "Female"]])


@pytest.mark.slow
def test_the_parent_of_forked_ranks_gets_networks_and_labels(photos):
    assert "['x', 'y', 'z'] True" in finish(start("-m", "tests.ranks", "learned", photos))


@pytest.mark.slow
def test_it_learns_to_move_a_bar_to_the_requested_side():
    classes, images = torch.arange(48) % 2, pictures(48, 16, 16) // 3
    images[0::2, :, 2:14, 1:5] = images[1::2, :, 2:14, 11:15] = 255
    fast = {name: {"lr": 2e-3} for name in ("generator", "discriminator")}
    model = stargan(
        ["left", "right"], "classes", width=8, critic_steps=1, cycle_weight=1, optimization=fast
    )
    trainer(300).fit(model, DataLoader(TensorDataset(images[:36], classes[:36]), 12, shuffle=True))
    large = images[36:].repeat_interleave(8, 2).repeat_interleave(8, 3)
    for index, name in enumerate(model.labels):
        for batch in (images[36:], large):
            halves = model.translate(batch, name).float().unflatten(3, (2, -1)).mean((1, 2, 4))
            assert (halves[:, index] > halves[:, 1 - index] + 20).all()
