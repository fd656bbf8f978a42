import torch
import torch.nn.functional as F
from hypothesis import given
from hypothesis import strategies as st

from pl_gans.layers.polyphase import convolve_1d


@given(st.integers(1, 70), st.sampled_from([15, 17, 41]), st.integers(1, 4), st.integers(1, 2))
def test_values_and_gradients_are_those_of_conv1d(length, taps, stride, groups):
    shapes = (2, 4, length), (6, 4 // groups, taps), (6,)
    inputs = [torch.randn(shape, dtype=torch.float64, requires_grad=True) for shape in shapes]
    results = convolve_1d(*inputs, stride, groups), F.conv1d(*inputs, stride, taps // 2, 1, groups)
    torch.testing.assert_close(*results)
    torch.testing.assert_close(*(torch.autograd.grad(y.sin().sum(), inputs) for y in results))
