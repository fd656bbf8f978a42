"""Calls that the real kernels of CUDA or MPS refuse, get wrong, or cannot repeat exactly."""

import math

import torch

# These only stand in the way of `deterministic=True`.
UNREPEATABLE = "no deterministic CUDA kernel"
_UNREPEATABLE = {
    "_adaptive_avg_pool2d_backward", "grid_sampler_2d_backward", "reflection_pad1d_backward",
    "reflection_pad2d_backward", "_upsample_bilinear2d_aa_backward",
    "_upsample_bicubic2d_aa_backward",
}  # fmt: skip
_ANTIALIASED = {"_upsample_bilinear2d_aa": 1, "_upsample_bicubic2d_aa": 2}
_FLOATS_ONLY = {
    "mm",
    "bmm",
    "addmm",
    "convolution",
    "avg_pool2d",
    "upsample_bilinear2d",
    *_ANTIALIASED,
}
SHARED_MEMORY = 49_152


def _is_channels_last(maps):
    return (
        maps.ndim == 4
        and not maps.is_contiguous()
        and maps.is_contiguous(memory_format=torch.channels_last)
    )


def _layout(tensor):
    return [stride for stride, length in zip(tensor.stride(), tensor.shape) if length > 1]


def hazards_of(name, arguments, options, tensors):
    """For one operation on these tensors of the device."""
    doubles = any(part.dtype == torch.float64 and part.ndim for part in tensors)
    if name == "_to_copy" and options.get("device") is not None and options["device"].type != "cpu":
        doubles = (options.get("dtype") or arguments[0].dtype) == torch.float64
    if doubles:
        yield f"MPS has no float64 for {name}"
    if name in _UNREPEATABLE:
        yield f"{name} has {UNREPEATABLE}"
    if name in _FLOATS_ONLY and not tensors[0].is_floating_point():
        yield f"CUDA has no {name} for integers"
    if (
        name in ("avg_pool2d_backward", "_adaptive_avg_pool2d_backward")
        and arguments[1].shape[2] > 1
        and _is_channels_last(arguments[1])
    ):
        yield f"MPS gets channels-last {name} wrong"
    if name == "_adaptive_avg_pool2d" and any(
        a % b and b % a for a, b in zip(arguments[0].shape[2:], arguments[1])
    ):
        yield "MPS refuses adaptive pooling with uneven windows"
    if reach := _ANTIALIASED.get(name):
        sides = zip(arguments[0].shape[2:], arguments[1])
        height, width = (1 + 2 * math.ceil(reach * max(1, a / b)) for a, b in sides)
        if 4 * (33 * height + 32 * width) > SHARED_MEMORY:
            yield f"CUDA lacks the shared memory for {name}"
    if name in ("_fused_adam_", "_fused_adamw_") and any(
        _layout(part) != _layout(group[0]) for group in zip(*arguments[:4]) for part in group
    ):
        yield "CUDA's fused Adam needs equal strides"
