"""Writes a model in forms that need no pickle: a Hugging Face folder, and ONNX."""

import json
import logging
import tempfile
import warnings
from importlib.util import find_spec
from pathlib import Path
from typing import Any

import safetensors.torch
import torch

from pl_gans.core.checkpoints import FORMAT_VERSION
from pl_gans.errors import InputError
from pl_gans.files import PathLike
from pl_gans.loading import CONFIG, WEIGHTS

ONNX = "model.onnx"
# Half of one of the 255 steps between -1 and 1.
ONNX_TOLERANCE = 1 / 255

_CARD = """\
---
library_name: pl_gans
pipeline_tag: unconditional-image-generation
tags:
- gan
- {family}
---

# A {family} generator

It draws {height} x {width} images with {channels} channel(s), and was exported by pl_gans.

```python
import pl_gans

model = pl_gans.load("path or hub id of this folder")
images = model.sample(16, seed=0)  # uint8, 16 x {channels} x {height} x {width}
```

`model.safetensors` holds the averaged generator, and `config.json` the options that build it.
{onnx}
## Training data and licence

Not recorded. A generator can reproduce its training images, so describe them and their licence
here before sharing this model.
"""
_ONNX_NOTE = """\
`model.onnx` maps `latents` (float32, N x {latent_size}, standard normal) to `images` (float32,
channels first, in [-1, 1]).
"""


def onnx_available() -> bool:
    return all(map(find_spec, ("onnx", "onnxscript", "onnxruntime")))


def export(model: Any, folder: PathLike, onnx: bool = False) -> Path:
    """Write safetensors, a config and a model card to a new or empty `folder`, and return it.

    Nothing is uploaded, and a failed export leaves nothing behind.

    Args:
        model: A trained module.
        folder: Where to write.
        onnx: Also write `model.onnx`, and check it against the model in onnxruntime.
    """
    folder = Path(folder).expanduser()
    if folder.exists() and (folder.is_file() or any(folder.iterdir())):
        raise FileExistsError(f"{folder} is not a new or empty folder. Nothing was overwritten.")
    if onnx and not onnx_available():
        raise InputError(
            "ONNX export needs the [onnx] extra: pip install onnx onnxscript onnxruntime"
        )
    # Training options are left out, since they may hold private paths.
    options = {key: value for key, value in model.options().items() if key in model.structure}
    config = {"format_version": FORMAT_VERSION, "family": model.family, "options": options}
    state = {key: value.cpu().contiguous() for key, value in model.inference_state().items()}
    channels, height, width = model.image_shape
    note = _ONNX_NOTE.format(latent_size=model.latent_size) if onnx else ""
    card = _CARD.format(
        family=model.family, channels=channels, height=height, width=width, onnx=note
    )

    folder.parent.mkdir(parents=True, exist_ok=True)
    with tempfile.TemporaryDirectory(prefix=".export-", dir=folder.parent) as name:
        draft = Path(name)
        (draft / CONFIG).write_text(json.dumps(config, indent=2) + "\n")
        (draft / WEIGHTS).write_bytes(safetensors.torch.save(state))
        (draft / "README.md").write_text(card)
        if onnx:
            _export_onnx(model, draft / ONNX)
        folder.mkdir(exist_ok=True)
        for file in draft.iterdir():
            file.rename(folder / file.name)
    return folder


def _export_onnx(model: Any, path: Path) -> None:
    import onnxruntime

    latents = model.latents(3).to(model.device)
    # The exporter's notices concern its own internals. The comparison below is the real check.
    logging.getLogger("torch.onnx").setLevel(logging.ERROR)
    with model.inference_network() as network, torch.no_grad(), warnings.catch_warnings():
        warnings.simplefilter("ignore")
        clamped = torch.nn.Sequential(network, torch.nn.Hardtanh()).eval()
        program = torch.onnx.export(
            clamped,
            (latents[:2],),
            input_names=["latents"],
            output_names=["images"],
            dynamic_shapes=({0: "batch"},),
            verbose=False,
        )
    assert program is not None
    # Each node records its stack trace, with this machine's paths.
    for node in program.model.graph.all_nodes():
        node.metadata_props.clear()
    program.save(path, external_data=False)
    session = onnxruntime.InferenceSession(path, providers=["CPUExecutionProvider"])
    for batch in (latents[:1], latents):
        with torch.no_grad():
            expected = model(batch).clamp(-1, 1).cpu()
        (actual,) = session.run(None, {"latents": batch.cpu().numpy()})
        if not (error := (torch.from_numpy(actual) - expected).abs().max()) <= ONNX_TOLERANCE:
            raise RuntimeError(f"The ONNX graph differs from the model by {error:.3g}.")
