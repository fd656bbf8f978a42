"""Files in torch's format from before 1.6, against what torch wrote into them."""

import argparse
import io
import os
import pickle
from pathlib import Path

import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st

from pl_gans.errors import InputError
from pl_gans.runs.format import read_tensors
from pl_gans.unpickling import read_old_format
from tests.support import assert_identical


def old_format(content):
    torch.save(content, file := io.BytesIO(), _use_new_zipfile_serialization=False)
    return file.getvalue()


@given(
    st.lists(st.integers(0, 4), max_size=4),
    st.sampled_from([torch.float64, torch.float16, torch.bfloat16, torch.int64, torch.bool]),
)
def test_any_shape_type_and_view_comes_back(shape, dtype):
    whole = (9 * torch.randn(3, 2, *shape)).to(dtype)
    saved = {"whole": whole, "part": whole[1:].transpose(0, 1), "item": whole[2, 1]}
    assert_identical(read_old_format(io.BytesIO(old_format(saved))), saved)


def test_a_state_dict_comes_back_beside_parameters_and_a_command_line():
    network = torch.nn.Sequential(torch.nn.Conv2d(2, 3, 1), torch.nn.BatchNorm2d(3))
    saved = network.state_dict(), network[0].bias, argparse.Namespace(size=256)
    Path("old.pt").write_bytes(old_format(saved))
    state, bias, arguments = read_tensors("old.pt")
    assert_identical(state, saved[0])
    assert torch.equal(bias, network[0].bias) and arguments.size == 256


def test_every_truncated_file_is_refused():
    whole = old_format({"weight": torch.ones(5)})
    for length in range(len(whole)):
        Path("old.pt").write_bytes(whole[:length])
        with pytest.raises(InputError, match="not a checkpoint"):
            read_tensors("old.pt")


def test_code_in_a_file_is_refused_unrun():
    class Program:
        def __reduce__(self):
            return os.mkdir, ("ran",)

    for content in (old_format({"weight": Program()}), pickle.dumps(Program())):
        Path("old.pt").write_bytes(content)
        with pytest.raises(InputError, match="unsafe"):
            read_tensors("old.pt")
    assert not Path("ran").exists()


def test_a_file_cannot_claim_more_values_than_it_holds():
    count, claim = (pickle.dumps(number, 2)[2:-1] for number in (77, 2**40))
    with pytest.raises(EOFError, match="larger than the file"):
        read_old_format(io.BytesIO(old_format(torch.ones(77)).replace(count, claim, 1)))
    with pytest.raises(ValueError, match="larger than its bytes"):
        read_old_format(io.BytesIO(old_format(torch.ones(1).expand(10**6, 10**6))))
