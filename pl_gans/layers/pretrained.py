"""Weights of pretrained networks, from the model hub or from a local file."""

from safetensors import SafetensorError, safe_open
from torch import Tensor

from pl_gans.errors import InputError


def read_weights(
    name: str, local: str | None, option: str, prefixes: tuple[str, ...]
) -> dict[str, Tensor]:
    """The tensors under `prefixes` of timm's model `name`, or of the safetensors file `local`.

    Messages point to `option` as the way to give such a file.
    """
    from huggingface_hub import hf_hub_download

    try:
        path = local or hf_hub_download(f"timm/{name}", "model.safetensors")
    except Exception as error:  # The hub's client has no common base for network errors.
        raise InputError(
            f"timm/{name} could not be downloaded ({type(error).__name__}). Give a local copy as "
            f"{option}, or choose options that do not need it."
        ) from error
    try:
        with safe_open(path, "pt") as file:
            keys = file.keys()
            weights = {key: file.get_tensor(key) for key in keys if key.startswith(prefixes)}
    except SafetensorError as error:
        raise InputError(f"{option}: {path} is not a safetensors file ({error}).") from error
    if not weights:
        raise InputError(f"{option}: {path} has no {prefixes[0]}* tensors, as {name} has.")
    return weights
