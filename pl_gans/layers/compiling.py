"""Decides how much of a network `torch.compile` gets."""

import torch
from torch import nn

from pl_gans.layers.gating import GatedLinearUnit


def compile_network(network: nn.Module, device: torch.device) -> None:
    """Compile `network` in place: as a whole, or on a CPU only its gates, if it has any.

    A CPU's convolutions and batch norms are library kernels either way. Compiling a gated network
    whole takes minutes there, and gives slower code than leaving those alone.
    """
    if isinstance(network, nn.ModuleDict | nn.ModuleList):
        for member in network.children():
            compile_network(member, device)
        return
    if any(isinstance(layer, nn.RNNBase) for layer in network.modules()):
        return  # Torch does not trace recurrent layers, which are single kernels anyway.
    gates = [layer for layer in network.modules() if isinstance(layer, GatedLinearUnit)]
    if device.type == "cpu" and gates:
        for gate in gates:
            gate.fused = True
    else:
        network.compile(dynamic=False)


def uncompile_network(network: nn.Module) -> None:
    """Undo `compile_network`."""
    for layer in network.modules():
        vars(layer).pop("_compiled_call_impl", None)
        if isinstance(layer, GatedLinearUnit):
            layer.fused = False
