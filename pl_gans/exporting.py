"""Writes a model in forms that need no pickle: a Hugging Face folder, and ONNX."""

import json
import logging
import tempfile
import warnings
from collections.abc import Iterator
from contextlib import contextmanager
from importlib.util import find_spec
from pathlib import Path
from typing import Any

import safetensors.torch
import torch

from pl_gans.core import weights
from pl_gans.core.module import GANModule
from pl_gans.core.options import Role, constructor_roles
from pl_gans.errors import InputError
from pl_gans.files import PathLike
from pl_gans.runs.format import FORMAT_VERSION
from pl_gans.runs.saved import CONFIG, WEIGHTS
from pl_gans.tasks import Graph, Task

# What an export says of how the data was read. Other settings may hold names of folders.
DATA_SETTINGS = (
    "load_size", "fit", "background", "direction", "label_map", "forms", "value_range",
    "input_value_range", "layout", "features", "sample_rate", "bins", "frames", "trim",
    "degradation",
)  # fmt: skip
# Half of one of the 255 steps between -1 and 1.
ONNX_TOLERANCE = 1 / 255

_CARD = """\
---
library_name: pl_gans
pipeline_tag: {card.task}
tags:
- gan
- {family}
---

# A {family} generator

{card.summary} It was exported by pl_gans.

```python
import pl_gans

model = pl_gans.load("path of this folder"{arguments})  # Or "hf://user/name".
{card.example}
```

`model.safetensors` holds what inference needs, and `config.json` the options that build it.
{onnx}
## Training data and licence

Not recorded. A generator can reproduce its training images, so describe them and their licence
here before sharing this model.
"""


def onnx_available() -> bool:
    return all(map(find_spec, ("onnx", "onnxscript", "onnxruntime")))


def has_onnx_form(model: GANModule) -> bool:
    return type(model.task).graphs is not Task.graphs


def _config(model: GANModule) -> dict[str, Any]:
    """Training options are left out, since they may hold private paths."""
    roles, networks = constructor_roles(type(model)), model.inference_networks()
    kept = (Role.FIXED, Role.EXPORTED)
    return {
        "format_version": FORMAT_VERSION,
        "family": model.family,
        "class": model.class_name(),
        "preset": model.preset,
        "own_networks": [
            name for name in model.own_networks if {name, f"averaged_{name}"} & {*networks}
        ],
        "options": {key: value for key, value in model.options().items() if roles.get(key) in kept},
        "data": {key: value for key, value in model.data_settings.items() if key in DATA_SETTINGS},
    }


def _state(model: GANModule) -> dict[str, torch.Tensor]:
    networks = model.inference_networks()
    state = {
        key: value for key, value in model.state_dict().items() if key.split(".")[0] in networks
    }
    if model.facts is not None:
        state[weights.FACTS] = weights.as_tensor(model.inference_facts(model.facts))
    # Copies, since safetensors refuses tied weights.
    return {key: value.to("cpu", copy=True).contiguous() for key, value in state.items()}


def export(model: GANModule, folder: PathLike, onnx: bool = False) -> Path:
    """Write safetensors, a config and a model card to a new or empty `folder`, and return it.

    Nothing is uploaded, and a failed export leaves nothing behind.

    Args:
        model: A trained module.
        folder: Where to write.
        onnx: For a one-pass generator, also write `model.onnx`, and check it against the model
            in onnxruntime.
    """
    folder = Path(folder).expanduser()
    if folder.exists() and (folder.is_file() or any(folder.iterdir())):
        raise FileExistsError(f"{folder} is not a new or empty folder. Nothing was overwritten.")
    if onnx and not onnx_available():
        raise InputError(
            "ONNX export needs the [onnx] extra: pip install onnx onnxscript onnxruntime"
        )
    model = model.for_export()
    card, config, state = model.task.card(), _config(model), _state(model)
    if onnx and not has_onnx_form(model):
        raise InputError(f"A {model.family} model has no ONNX form.")
    arguments = [f", {name}=..." for name in config["own_networks"]]
    if not config["class"].startswith("pl_gans."):
        arguments.insert(0, f", cls={type(model).__name__}")

    folder.parent.mkdir(parents=True, exist_ok=True)
    with tempfile.TemporaryDirectory(prefix=".export-", dir=folder.parent) as name:
        draft, notes = Path(name), ""
        (draft / CONFIG).write_text(json.dumps(config, indent=2) + "\n")
        (draft / WEIGHTS).write_bytes(safetensors.torch.save(state))
        for graph in model.task.graphs() if onnx else ():
            _export_onnx(graph, draft / f"{graph.name}.onnx", model.device)
            notes += f"`{graph.name}.onnx` maps {graph.note} "
            notes += f"to `{graph.output}` in [-1, 1], as float32.\n"
        text = _CARD.format(
            family=model.family, card=card, onnx=notes, arguments="".join(arguments)
        )
        (draft / "README.md").write_text(text, "utf-8")
        folder.mkdir(exist_ok=True)
        for file in draft.iterdir():
            file.rename(folder / file.name)
    return folder


class _Clamped(torch.nn.Module):
    def __init__(self, network: torch.nn.Module) -> None:
        super().__init__()
        self.network = network

    def forward(self, inputs: list[torch.Tensor]) -> torch.Tensor:
        return self.network(*inputs).clamp(-1, 1)


@contextmanager
def _quiet(logger: logging.Logger) -> Iterator[None]:
    level = logger.level
    logger.setLevel(logging.ERROR)
    try:
        yield
    finally:
        logger.setLevel(level)


@torch.no_grad()
def _export_onnx(graph: Graph, path: Path, device: torch.device) -> None:
    import onnxruntime

    network = _Clamped(graph.network).eval()
    inputs = [part.to(device) for part in graph.inputs.values()]
    batch = torch.export.Dim("batch")
    free: list[dict[int, Any]] = [{0: batch} for _ in inputs]
    smaller = [part[:1] for part in inputs]
    if graph.multiple and inputs[0].ndim == 3:
        free[0] |= {2: "frames"}
        smaller[0] = smaller[0][:, :, : graph.multiple]
    elif graph.multiple:
        free[0] |= {2: "height", 3: "width"}
        height, width = inputs[0].shape[2:]
        smaller[0] = smaller[0][:, :, : height // 2, : width // 3 * 2]
    # The exporter's notices concern its own internals. The comparison below is the real check.
    with warnings.catch_warnings(action="ignore"), _quiet(logging.getLogger("torch.onnx")):
        program = torch.onnx.export(
            network,
            ([part[:2] for part in inputs],),
            input_names=list(graph.inputs),
            output_names=[graph.output],
            dynamic_shapes=(free,),
            verbose=False,
        )
    assert program is not None
    # Each node records its stack trace, with this machine's paths.
    for node in program.model.graph.all_nodes():
        node.metadata_props.clear()
    program.save(path, external_data=False)
    session = onnxruntime.InferenceSession(path, providers=["CPUExecutionProvider"])
    for parts in (smaller, inputs):
        arrays = [part.contiguous().cpu().numpy() for part in parts]
        (actual,) = session.run(None, dict(zip(graph.inputs, arrays)))
        error = (torch.from_numpy(actual) - network(parts).cpu()).abs().max()
        if not error <= ONNX_TOLERANCE:
            raise RuntimeError(f"The ONNX graph differs from the model by {error:.3g}.")
