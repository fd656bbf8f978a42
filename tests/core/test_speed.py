"""What speed rests on, checked by counting and never by the clock."""

import contextlib
import traceback
from types import SimpleNamespace
from unittest import mock

import pytest
import torch
from torch.overrides import TorchFunctionMode
from torch.utils._python_dispatch import TorchDispatchMode

from benchmarks import plain_translators
from pl_gans.cli import main
from pl_gans.data.loader import StepLoader
from pl_gans.errors import InputError
from tests.families import FAMILIES
from tests.support import TINY_FLAGS, After, fastgan, folder, size_of, trainer

# Torch's recurrent layers read the lengths of packed captions, which are kept on the CPU.
HOST_CODE = ("nn/modules/rnn.py", "nn/utils/rnn.py")


class Waits:
    """Collects the calls that would make Python wait for a GPU, with the lines that made them."""

    def __init__(self):
        self.found = []

    def note(self, name):
        frames = traceback.extract_stack()
        if not any(frame.filename.endswith(HOST_CODE) for frame in frames):
            self.found.append((name, [frame.line for frame in frames[-6:-2]]))

    @contextlib.contextmanager
    def watching(self):
        note = self.note

        class Transfers(TorchFunctionMode):
            def __torch_function__(self, function, types, arguments=(), options=None):
                name, options = function.__name__, options or {}
                upload = name in ("tensor", "as_tensor") and "device" in options
                if upload or name in ("cpu", "numpy", "tolist", "new_tensor"):
                    note(name)
                return function(*arguments, **options)

        class Reads(TorchDispatchMode):
            def __torch_dispatch__(self, function, types, arguments=(), options=None):
                reading = {torch.Tag.data_dependent_output, torch.Tag.dynamic_output_shape}
                waits = reading.intersection(function.tags)
                if function is torch.ops.aten.index.Tensor:  # Only a mask has an unknown length.
                    waits = any(
                        part is not None and part.dtype == torch.bool for part in arguments[1]
                    )
                if waits:
                    note(str(function))
                return function(*arguments, **options or {})

        with Transfers(), Reads():
            yield


@pytest.mark.parametrize(
    "action",
    [bool, float, torch.Tensor.cpu, torch.nonzero, lambda value: value[value > 0]],
)
def test_the_counter_sees_each_kind_of_wait(action):
    with (waits := Waits()).watching():
        action(torch.ones(1))
    assert waits.found


@pytest.mark.parametrize("name", FAMILIES)
def test_train_batch_never_waits_for_the_device(name, photos):
    model, waits = FAMILIES[name].build(photos), Waits()
    model.train_batch = waits.watching()(model.train_batch)
    trainer(5).fit(model, FAMILIES[name].data(photos))
    assert not waits.found


def test_batches_for_cuda_are_pinned_by_their_own_device(photos):
    device = torch.device("cuda", 3)
    run = SimpleNamespace(
        global_step=0,
        lightning_module=fastgan(),
        overfit_batches=0,
        strategy=SimpleNamespace(root_device=device),
    )
    with (
        mock.patch("torch.cuda.device") as chosen,
        mock.patch.object(torch.Tensor, "pin_memory", lambda part: ("pinned", part.dtype)),
    ):
        batch = next(iter(StepLoader(folder(photos).splits["train"], 4, 0, run)))
    assert batch == {"image": ("pinned", torch.uint8)}
    chosen.assert_called_once_with(device)


@pytest.mark.parametrize(
    ("flags", "expected"),
    [([], (True, True)), (["--tf32=false", "--trainer.benchmark=false"], (False, False))],
)
def test_the_command_turns_on_tf32_and_autotuning(photos, flags, expected):
    backends = torch.backends
    backends.cuda.matmul.allow_tf32 = backends.cudnn.benchmark = not expected[0]
    main(
        [
            "fit",
            "--preset=dcgan",
            f"--data.root={photos}",
            "--trainer.max_steps=1",
            *TINY_FLAGS,
            *flags,
        ]
    )
    assert (backends.cuda.matmul.allow_tf32, backends.cudnn.benchmark) == expected


@pytest.mark.parametrize(
    ("limits", "compiler", "expected"),
    [
        ({"max_steps": 50_000}, True, True),
        ({"max_epochs": -1, "max_time": {"hours": 2}}, True, True),
        ({"max_steps": 50_000}, False, False),
        ({"max_steps": 100}, True, False),
        ({"max_epochs": 100}, True, False),
        ({"max_steps": 50_000, "max_time": {"minutes": 5}}, True, False),
    ],
)
def test_auto_compiles_only_a_long_run_with_a_compiler(photos, limits, compiler, expected):
    stop = After(lambda run, _: setattr(run, "should_stop", True))
    with (
        mock.patch("pl_gans.core.compiling.compile_network") as compiling,
        mock.patch("pl_gans.core.compiling._has_compiler", lambda: compiler),
    ):
        trainer(**limits, callbacks=[stop]).fit(fastgan(compiled="auto"), folder(photos))
    assert compiling.call_count == 2 * expected


def test_auto_does_not_begin_to_compile_in_the_middle_of_a_run(photos, checkpoint):
    model, stop = fastgan(compiled="auto"), After(lambda run, _: setattr(run, "should_stop", True))
    trainer(50_000, callbacks=[stop]).fit(model, folder(photos), ckpt_path=checkpoint)
    assert model.global_step == 7 and not model.is_compiled


def test_a_missing_compiler_is_named_before_the_first_step(photos):
    with (
        torch._inductor.config.patch({"cpp.cxx": ("no-such-compiler",)}),
        pytest.raises(InputError, match=r"needs a C\+\+ compiler"),
    ):
        trainer(1).fit(fastgan(compiled=True), folder(photos))


def test_the_textbook_networks_have_the_published_sizes():
    with torch.device("meta"):
        networks = {
            54_413_955: plain_translators.unet(3, 3, 64, 8),
            2_768_705: plain_translators.patch_discriminator(6, torch.nn.BatchNorm2d, False),
            11_378_179: plain_translators.resnet(64, 9),
            2_764_737: plain_translators.patch_discriminator(3, torch.nn.InstanceNorm2d, True),
            1_549_462: plain_translators.srresnet(),
            23_565_505: plain_translators.srgan_discriminator(),
        }
    assert list(map(size_of, networks.values())) == list(networks)
