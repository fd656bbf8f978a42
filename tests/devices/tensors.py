"""A second device without hardware: CPU values in a wrapper that refuses to mix with the CPU."""

import sys
from collections import Counter
from contextlib import contextmanager
from dataclasses import dataclass, field

import torch
from torch.utils._mode_utils import no_dispatch
from torch.utils._python_dispatch import TorchDispatchMode

from tests.devices.hazards import hazards_of
from tests.devices.recurrent import FUSED_CELLS

aten, Key = torch.ops.aten, torch._C.DispatchKey
NAME = "sim"
# A GPU also takes these with a CPU tensor among the arguments.
COPIES = {aten.copy_.default, aten._foreach_copy_.default, aten._pack_padded_sequence.default}
INDEXING = {
    aten.index.Tensor,
    aten.index_put_.default,
    aten.index_put.default,
    aten._index_put_impl_.default,
}
# Like views, these launch no kernel.
FREE = ("empty", "new_empty", "_unsafe_view", "_record_function")


@dataclass
class Record:
    """Operations by name; and waits and hazards, by what they are and the line that made them."""

    operations: Counter = field(default_factory=Counter)
    waits: Counter = field(default_factory=Counter)
    hazards: Counter = field(default_factory=Counter)


RECORDS = []
RANDOM = torch.Generator().manual_seed(0)


@contextmanager
def recording():
    RECORDS.append(record := Record())
    try:
        yield record
    finally:
        RECORDS.pop()


def _note(kind, text):
    frame = sys._getframe()
    while frame.f_back and "/pl_gans/" not in frame.f_code.co_filename:
        frame = frame.f_back
    place = f"{frame.f_code.co_filename.rpartition('/pl_gans/')[2]}:{frame.f_lineno}"
    for record in RECORDS:
        getattr(record, kind)[f"{text} at {place}"] += 1


class DeviceTensor(torch.Tensor):
    __torch_function__ = torch._C._disabled_torch_function_impl

    @staticmethod
    def __new__(cls, values):
        layout = values.shape, values.stride(), values.storage_offset()
        tensor = torch.Tensor._make_wrapper_subclass(
            cls, *layout, dtype=values.dtype, device=torch.device(NAME, 0)
        )
        tensor.held = values
        return tensor

    @classmethod
    def __torch_dispatch__(cls, function, types, arguments=(), options=None):
        return dispatch(function, arguments, options or {})

    def __repr__(self):
        return f"DeviceTensor({self.held})"

    def __format__(self, form):
        return repr(self) if self.ndim else format(self.item(), form)

    def __reduce_ex__(self, protocol):
        return self.held.__reduce_ex__(protocol)

    def __deepcopy__(self, memo):
        twin = self.detach().clone()
        is_parameter = isinstance(self, torch.nn.Parameter)
        return torch.nn.Parameter(twin, self.requires_grad) if is_parameter else twin

    def tolist(self):
        return self.cpu().tolist()

    def numpy(self, **_):
        raise TypeError("A tensor on the device has no NumPy form.")


class Factories(TorchDispatchMode):
    """Catches the calls that name the device but have none of its tensors as arguments."""

    def __torch_dispatch__(self, function, types, arguments=(), options=None):
        return dispatch(function, arguments, options or {})


def each(value, change):
    """`value`, with `change` applied to each tensor in it."""
    if isinstance(value, torch.Tensor):
        return change(value)
    if type(value) is dict:
        return {key: each(item, change) for key, item in value.items()}
    return (
        type(value)(each(item, change) for item in value) if type(value) in (list, tuple) else value
    )


def _is_ours(value):
    return isinstance(value, DeviceTensor)


def _check_mixing(function, arguments, foreign):
    scalars = not any(part.ndim for part in foreign) and function not in (
        aten.cat.default,
        aten.stack.default,
    )
    if function in INDEXING and _is_ours(arguments[0]):
        if len(arguments) < 3 or _is_ours(arguments[2]) or not arguments[2].ndim:
            if not scalars:
                _note("waits", "upload of indices")
            return
    elif scalars and (
        _is_ours(arguments[0])
        or not function._schema.is_mutable
        or not torch.is_tensor(arguments[0])
    ):
        return
    raise RuntimeError(f"Expected all tensors to be on the same device: {function} got both.")


def _note_wait(function, arguments, options, leaving):
    if function in (aten._to_copy.default, aten.copy_.default):
        into = function is aten.copy_.default
        source, inward = (
            (arguments[1], _is_ours(arguments[0])) if into else (arguments[0], not leaving)
        )
        if _is_ours(source) != inward:
            _note("waits", "upload" if inward else "download")
    elif function in INDEXING:
        if any(part is not None and part.dtype == torch.bool for part in arguments[1]):
            _note("waits", "a mask as an index")
    elif {torch.Tag.data_dependent_output, torch.Tag.dynamic_output_shape} & {*function.tags}:
        _note("waits", function.__name__)


def _run(function, arguments, options):
    if torch.Tag.nondeterministic_seeded not in function.tags:
        return FUSED_CELLS.get(function, function)(*arguments, **options)
    host = torch.get_rng_state()
    torch.set_rng_state(RANDOM.get_state())
    try:
        return function(*arguments, **options)
    finally:
        RANDOM.set_state(torch.get_rng_state())
        torch.set_rng_state(host)


def _same_wrappers(result, ours, foreign):
    """The result of an operation in place, as the objects that it was given."""
    given = {id(part.held): part for part in ours} | {id(part): part for part in foreign}

    def wrapper(values):
        if (outer := given.get(id(values))) is None:
            return DeviceTensor(values)
        if _is_ours(outer) and (outer.shape, outer.stride()) != (values.shape, values.stride()):
            with no_dispatch():
                aten.as_strided_.default(
                    outer, values.shape, values.stride(), values.storage_offset()
                )
        return outer

    return each(result, wrapper)


def dispatch(function, arguments, options):
    ours, foreign, target = [], [], options.get("device")

    def unwrap(tensor):
        (ours if _is_ours(tensor) else foreign).append(tensor)
        return tensor.held if _is_ours(tensor) else tensor

    values, settings = each(arguments, unwrap), each(options, unwrap)
    arriving = target is not None and target.type == NAME
    if function is aten._pin_memory.default:
        return arguments[0].clone()
    if function is aten.is_pinned.default:
        return False
    if not (ours or arriving or function is aten.to.device):
        return function(*arguments, **options)
    # In inference mode, and for recurrent layers, composite operations arrive whole.
    has = function.has_kernel_for_dispatch_key
    if has(Key.CompositeImplicitAutograd) and not has(Key.CPU):
        with Factories():
            return function._op_dk(Key.CompositeImplicitAutograd, *arguments, **options)

    leaving = target is not None and not arriving
    if ours and foreign and function not in COPIES:
        _check_mixing(function, arguments, foreign)
    _note_wait(function, arguments, options, leaving)
    name = function.__name__.partition(".")[0]
    for hazard in hazards_of(name, values, settings, [part.held for part in ours]):
        _note("hazards", hazard)
    for record in RECORDS if not (function.is_view or name.startswith(FREE)) else ():
        record.operations[name] += 1

    result = _run(function, values, settings | ({} if target is None else {"device": "cpu"}))
    if leaving:
        return result
    if function is aten._pack_padded_sequence.default:
        return DeviceTensor(result[0]), result[1]
    if function._schema.is_mutable:
        return _same_wrappers(result, ours, foreign)
    # A view of an ordinary tensor is ordinary, even in inference mode.
    if function.is_view and torch.is_inference_mode_enabled() and not arguments[0].is_inference():
        with torch.inference_mode(False):
            return each(result, DeviceTensor)
    return each(result, DeviceTensor)
