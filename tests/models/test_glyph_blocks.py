import pytest
import torch
import torch.nn.functional as F

from benchmarks import plain_fonts
from pl_gans.layers import InstanceNorm
from pl_gans.models.dmfont.blocks import SelfAttention
from pl_gans.models.shared.glyph_blocks import CBAM, block


def assert_same_function(ours, theirs, shape):
    maps = torch.randn(shape, dtype=torch.float64, requires_grad=True)
    results = ours(maps), theirs(maps)
    torch.testing.assert_close(*results)
    probe = torch.randn_like(results[0])
    torch.testing.assert_close(*(torch.autograd.grad(item, maps, probe) for item in results))


@pytest.mark.parametrize("side", [2, 8])
def test_halving_equals_a_convolution_and_then_pooling(side):
    ours = block(3, 5, InstanceNorm, "down").double()
    weight, bias = ours[-1].weight, ours[-1].bias.data.normal_()

    def stock(maps):
        return F.avg_pool2d(F.conv2d(F.instance_norm(maps).relu(), weight, bias, padding=1), 2)

    assert_same_function(ours, stock, (2, 3, side, side))


def test_cbam_equals_the_textbook_one():
    ours, theirs = CBAM(32).double(), plain_fonts.CBAM(32).double()
    theirs.load_state_dict(ours.state_dict())
    assert_same_function(ours, theirs, (3, 32, 6, 6))


@pytest.mark.parametrize("relative", [False, True])
def test_attention_equals_the_full_table_of_scores(relative):
    layer = SelfAttention(8, 4, relative).double().eval()

    def explicit(maps):
        normalised = layer.norm(maps.permute(0, 2, 3, 1)).permute(0, 3, 1, 2)
        parts = layer.query(normalised), layer.key(maps), layer.value(maps)
        query, key, value = (part.reshape(2, 2, -1, 16) for part in parts)
        scores = query.mT @ key
        if relative:
            rows, columns = torch.arange(16) // 4, torch.arange(16) % 4
            offsets = sum(
                table[places - places[:, None] + 3]
                for table, places in zip(layer.offsets, (rows, columns))
            )
            scores = scores + torch.einsum("nhcq,qkc->nhqk", query, offsets)
        return maps + layer.mix((value @ (scores / 2).softmax(3).mT).reshape(maps.shape))

    assert_same_function(layer, explicit, (2, 8, 4, 4))


def test_attention_keeps_nothing_as_large_as_that_table():
    sizes = []
    with torch.autograd.graph.saved_tensors_hooks(lambda item: sizes.append(item.numel()), id):
        SelfAttention(32, 32, relative=True)(torch.randn(1, 32, 32, 32))
    assert max(sizes) < 1024**2 / 4
