"""What the tests of LF-Font's and MX-Font's steps share."""

from contextlib import contextmanager

import numpy as np
import torch
import torch.nn.functional as F

from pl_gans.data.loader import Position
from pl_gans.media.font_sets import FontSet
from tests.support import descend, loader, plain_sgd, trainer, weights

NETWORKS = "generator", "classifier", "discriminator"
SGD = plain_sgd(*NETWORKS)
# Lists of several lengths, with repeats, and one component that no other character has.
LISTS = [[0], [1, 1], [0, 2], [0, 0, 1], [2, 3], [1, 2, 3, 3], [3], [0, 1, 2, 3], [4, 0], [2, 1]]


def numbered_fonts(lists=LISTS, count=4):
    """Each glyph is one pixel, whose value is 20 x its font + its character."""
    places = np.arange(count)[:, None] * 20 + np.arange(len(lists))
    table = np.array([row + [-1] * (4 - len(row)) for row in lists])
    places[1, 1] = -1
    return FontSet([np.arange(256, dtype=np.uint8).reshape(-1, 1, 1, 1)] * count, places, table, 0)


def parts_reached(model, data):
    """The networks, and the parts of the generator, in which each term has a gradient."""
    updating, reached = model.updating, {}

    @contextmanager
    def spying(*names):
        def spy(**terms):
            live = {key: part for key, part in model.named_parameters() if part.requires_grad}
            for term, value in terms.items():
                found = torch.autograd.grad(value, [*live.values()], None, True, allow_unused=True)
                reached[f"{names[0]}/{term}"] = {
                    key.removeprefix("generator.").split(".")[0]
                    for key, gradient in zip(live, found)
                    if gradient is not None
                }
            minimize(**terms)

        with updating(*names) as minimize:
            yield spy

    model.updating = spying
    trainer(1, limit_val_batches=0).fit(model, data)
    return reached


def ready_for_a_step(model, data, batch_size):
    """Builds the model in float64 and without dropout, and returns a batch for it."""
    trainer(limit_val_batches=1).validate(model, data, verbose=False)
    batch = data.augment(data.splits["train"].draw(Position(batch_size, 0, 0, 0, 1)))
    for layer in model.double().modules():
        if isinstance(layer, torch.nn.Dropout | torch.nn.Dropout2d):
            layer.p = 0
    return {key: part.double() if part.is_floating_point() else part for key, part in batch.items()}


def judge(twin, batch, glyphs):
    return twin.discriminator(glyphs, batch["font"].flatten(), batch["characters"].flatten())


def discriminator_step(twin, batch, fake):
    real_logits, real_maps = judge(twin, batch, batch["targets"].flatten(0, 1))
    fake_logits, _ = judge(twin, batch, fake.detach())
    descend(((1 - real_logits).relu() + (1 + fake_logits).relu()).mean(0).sum(), twin.discriminator)
    return real_maps


def drawing_loss(twin, batch, fake, real_maps):
    logits, maps = judge(twin, batch, fake)
    feature = sum(F.l1_loss(ours, theirs.detach()) for ours, theirs in zip(maps, real_maps)) / 6
    return 0.1 * F.l1_loss(fake, batch["targets"].flatten(0, 1)) + feature - logits.mean(0).sum()


def assert_same_step(model, twin, batch):
    """`twin` has taken by hand the step that `model` now takes."""
    trainer(1, precision="64-true").fit(model, loader([batch]))
    for name in NETWORKS:
        actual, expected = (weights(getattr(each, name)) for each in (model, twin))
        torch.testing.assert_close(actual, expected, atol=1e-6, rtol=1e-5)
