"""Makes torch and Lightning accept the simulated device. A process cannot undo `install`."""

import re
import sys
from pathlib import Path

import torch
from lightning.pytorch.accelerators import Accelerator
from lightning.pytorch.plugins import MixedPrecision
from lightning.pytorch.strategies import SingleDeviceStrategy
from torch.utils import backend_registration

from tests import support
from tests.devices.tensors import NAME, RANDOM, DeviceTensor, Factories, each

_KEY = "AutocastPrivateUse1"
_LIBRARIES = []


class _DeviceModule(backend_registration._DummyBackendModule):
    def get_rng_state(self, device=None):
        return RANDOM.get_state()

    def set_rng_state(self, state, device=None):
        RANDOM.set_state(state)

    def manual_seed_all(self, seed):
        RANDOM.manual_seed(seed)

    def get_amp_supported_dtype(self):
        return [torch.float16, torch.bfloat16]


class _HostGenerator(torch.Generator):
    def __new__(cls, device="cpu"):
        return super().__new__(cls, "cpu")


def _casting(operation, policy):
    def is_cast(tensor):
        return (
            isinstance(tensor, DeviceTensor) and tensor.is_floating_point() and tensor.itemsize < 8
        )

    def kernel(*arguments, **options):
        types = set()
        each(arguments, lambda part: is_cast(part) and types.add(part.dtype))
        lower = policy == "LOWER_PRECISION_FP" or (
            policy == "PROMOTE" and torch.float32 not in types
        )
        dtype = torch.get_autocast_dtype(NAME) if lower else torch.float32
        with torch._C._ExcludeDispatchKeyGuard(
            torch._C.DispatchKeySet(getattr(torch._C.DispatchKey, _KEY))
        ):
            arguments, options = each(
                (arguments, options), lambda part: part.to(dtype) if is_cast(part) else part
            )
            return operation(*arguments, **options)

    return kernel


def _adopt_cuda_casting():
    """CUDA's autocast rules, from the header that comes with torch."""
    header = (Path(torch.__file__).parent / "include/ATen/autocast_mode.h").read_text()
    everything, operations = (torch.library.Library(name, "IMPL") for name in ("_", "aten"))
    _LIBRARIES.extend([everything, operations])  # Their kernels live only as long as they do.
    everything.fallback(torch.library.fallthrough_kernel, _KEY)
    for policy in ("LOWER_PRECISION_FP", "FP32", "FP32_SET_OPT_DTYPE", "PROMOTE"):
        listed = re.search(rf"#define AT_FORALL_{policy}\(_\)(.*?)\n\n", header, re.DOTALL)[1]
        for name, overload in re.findall(r"_\((\w+)(?:, (\w+))?\)", listed):
            operation = getattr(getattr(torch.ops.aten, name), overload or "default")
            operations.impl(operation, _casting(operation, policy), _KEY)


def _keep_parameters_when_moving():
    """As on a GPU, `Module.to` keeps each parameter's identity."""
    move = torch.nn.Module._apply

    def swapping(module, *arguments, **options):
        if sys.exc_info()[0]:  # A graph still holds the weights, and a failed swap would hide why.
            return module
        before = torch.__future__.get_swap_module_params_on_conversion()
        torch.__future__.set_swap_module_params_on_conversion(True)
        try:
            return move(module, *arguments, **options)
        finally:
            torch.__future__.set_swap_module_params_on_conversion(before)

    torch.nn.Module._apply = swapping


def install():
    backend_registration._setup_privateuseone_for_python_backend(NAME, _DeviceModule())
    _adopt_cuda_casting()
    _keep_parameters_when_moving()
    torch.Generator = _HostGenerator
    torch._C._set_only_lift_cpu_tensors(True)  # So that `torch.tensor(device=...)` is an upload.
    torch.autograd.set_multithreading_enabled(False)
    Factories().__enter__()


class _Accelerator(Accelerator):
    parse_devices = staticmethod(lambda devices: devices)
    get_parallel_devices = staticmethod(lambda _: [torch.device(NAME, 0)])
    auto_device_count = staticmethod(lambda: 1)
    is_available = staticmethod(lambda: True)
    name = staticmethod(lambda: NAME)

    def setup_device(self, device):
        pass

    def teardown(self):
        pass


def trainer(steps=-1, precision=None, **options):
    plugins = [MixedPrecision(precision, NAME)] if precision else []
    strategy = SingleDeviceStrategy(torch.device(NAME, 0))
    return support.trainer(
        steps, accelerator=_Accelerator(), strategy=strategy, plugins=plugins, **options
    )
