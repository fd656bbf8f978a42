"""Reads the generators of the authors' code, and those of transformers' `SpeechT5HifiGan`."""

from pathlib import Path
from typing import Any

from safetensors import SafetensorError
from safetensors.torch import load_file

from pl_gans.errors import InputError
from pl_gans.files import PathLike, read_json
from pl_gans.layers import shapes_only
from pl_gans.messages import say
from pl_gans.models.hifigan.architecture import VERSIONS
from pl_gans.models.hifigan.module import HiFiGANModule
from pl_gans.models.hifigan.networks import Generator
from pl_gans.models.hifigan.released import State, generator_layers, in_authors_names
from pl_gans.models.shared.importing import copy_layers
from pl_gans.runs.format import read_tensors

# The keys of a config, and our names for them.
_LAYERS = {
    "upsample_initial_channel": "width",
    "upsample_rates": "rates",
    "upsample_kernel_sizes": "kernels",
    "resblock_kernel_sizes": "block_kernels",
    "resblock_dilation_sizes": "dilations",
}
_FEATURES = {
    "num_mels": "bins",
    "n_fft": "n_fft",
    "hop_size": "hop_length",
    "win_size": "window_length",
    "fmin": "fmin",
    "fmax": "fmax",
}
# A config of transformers may leave out its defaults, and has no word on the features.
_SPEECHT5_CONFIG = {
    "upsample_initial_channel": 512,
    "upsample_rates": [4, 4, 4, 4],
    "upsample_kernel_sizes": [8, 8, 8, 8],
    "resblock_kernel_sizes": [3, 7, 11],
    "resblock_dilation_sizes": [[1, 3, 5]] * 3,
    "sampling_rate": 16_000,
    "model_in_dim": 80,
    "leaky_relu_slope": 0.1,
    "normalize_before": True,
}
_SPEECHT5_FEATURES = {
    "center": True, "fmin": 80, "fmax": 7600, "epsilon": 1e-20, "floor": 1e-10, "logarithm": "log10"
}  # fmt: skip


def import_model(path: PathLike, *, config: Path | None = None) -> HiFiGANModule:
    """A module with the generator of a file such as `generator_v1`. Its discriminators are new.

    Args:
        path: The file, or the folder of a transformers model.
        config: The JSON file of the model's settings; by default `config.json` beside the weights.
    """
    path = _weights_file(Path(path).expanduser())
    state = _read_generator(path)
    statistics: State = {name: state.pop(name) for name in ("mean", "scale") if name in state}
    config = Path(config).expanduser() if config else _config_beside(path)
    if config:
        options = _configured(config, state, bool(statistics))
    elif statistics:
        raise InputError(f"{path} is in the layout of transformers, which needs its config.json.")
    else:
        options = {"version": _published_version(state, path)}
    try:
        # Without memory first, so that a wrong config cannot ask for more than the file holds.
        with shapes_only():
            wanted = _shapes(HiFiGANModule(**options).generator)
    except InputError as error:
        raise InputError(f"In {config}: {error}") from None
    given = {key: tuple(tensor.shape) for key, tensor in state.items()}
    if faults := [key for key in wanted | given if wanted.get(key) != given.get(key)]:
        raise InputError(
            f"{path} does not fit {config}: {faults[0]} is {given.get(faults[0], 'absent')} in the "
            f"file, and {wanted.get(faults[0], 'absent')} by the config."
        )
    model = HiFiGANModule(**options)
    copy_layers(generator_layers(model.generator), state, path)
    for name, buffer in model.generator.named_buffers():
        values = statistics.get(name)
        if values is None or values.shape != buffer.shape or not values.isfinite().all():
            raise InputError(f"{path} needs a finite `{name}` for each of the {len(buffer)} bins.")
        buffer.copy_(values)
    return model.eval()


def _weights_file(path: Path) -> Path:
    if not path.is_dir():
        return path
    for name in ("model.safetensors", "pytorch_model.bin"):
        if (path / name).is_file():
            return path / name
    raise InputError(f"{path} is a folder. Name the generator's file in it, such as generator_v1.")


def _config_beside(path: Path) -> Path | None:
    return config if (config := path.with_name("config.json")).is_file() else None


def _read_generator(path: Path) -> State:
    try:
        saved: Any = load_file(path) if path.suffix == ".safetensors" else read_tensors(path)
    except SafetensorError as error:
        raise InputError(f"{path} is truncated or damaged: {error}") from error
    if isinstance(saved, dict) and "mpd" in saved and "generator" not in saved:
        raise InputError(
            f"{path} holds the discriminators. Import the generator's file, and give this one as "
            "--model.discriminator_weights when you fine-tune."
        )
    state = in_authors_names(
        saved.get("generator", saved) if isinstance(saved, dict) else saved, path
    )
    if "conv_pre.weight_v" not in state:
        raise InputError(f"{path} does not hold a HiFi-GAN generator: it has no conv_pre.")
    return state


def _shapes(generator: Generator) -> dict[str, tuple[int, ...]]:
    return {
        key: tuple(tensor.shape)
        for name, layer in generator_layers(generator).items()
        for key, tensor in layer.named_parameters(name)
    }


def _published_version(state: State, path: Path) -> str:
    """Shapes do not reveal strides, dilations or features, so only an exact match will do."""
    shapes = {key: tuple(tensor.shape) for key, tensor in state.items()}
    for version, shape in VERSIONS.items():
        with shapes_only():
            if _shapes(Generator(80, shape)) == shapes:
                say(
                    f"There is no config.json beside {path}. It has the shapes of "
                    f"{version.upper()}, so the published settings are assumed: 22,050 Hz, a hop "
                    "of 256, and 80 bands up to 8,000 Hz."
                )
                return version
    raise InputError(
        f"{path} is not exactly V1, V2 or V3, so it needs its config.json beside it, or --config."
    )


def _configured(path: Path, state: State, has_statistics: bool) -> dict[str, Any]:
    """The module's options, from either kind of config."""
    if not isinstance(config := read_json(path), dict):
        raise InputError(f"{path} must hold a JSON object.")
    speecht5 = has_statistics or "model_in_dim" in config
    config = _SPEECHT5_CONFIG | config if speecht5 else config
    needed = [*_LAYERS, "sampling_rate", *(() if speecht5 else _FEATURES)]
    if missing := [key for key in needed if key not in config]:
        raise InputError(f"{path} is no config of a HiFi-GAN: it lacks {', '.join(missing)}.")
    layers = {ours: config[theirs] for theirs, ours in _LAYERS.items()}
    layers["block_type"] = 2 if "resblocks.0.convs.0.bias" in state else 1
    if speecht5:
        say(f"{path} does not describe the features, so SpeechT5's are assumed.")
        layers |= {"slope": config["leaky_relu_slope"], "standardized": config["normalize_before"]}
        features = _SPEECHT5_FEATURES | {"bins": config["model_in_dim"]}
    else:
        features = {ours: config[theirs] for theirs, ours in _FEATURES.items()}
    version = "v3" if layers["block_type"] == 2 else "v2" if layers["width"] == 128 else "v1"
    return {
        "version": version,
        "sample_rate": config["sampling_rate"],
        "features": features,
        "layers": layers,
    }
