"""Other projects' StyleGAN2 files, all of which are made here."""

import argparse
import os
import pickle
import re
import sys
import types
from pathlib import Path

import numpy as np
import pytest
import torch

import pl_gans
from benchmarks import plain_stylegan2 as plain
from pl_gans.cli import main
from pl_gans.errors import InputError
from pl_gans.models.stylegan2.importing import import_model
from tests.support import After, assert_identical, folder, trainer, weights

FILTER = torch.tensor([1.0, 3, 3, 1]).outer(torch.tensor([1.0, 3, 3, 1])) / 64


def filled(shapes):
    """Element i of each tensor is sin(i^2 + the length of its key)."""
    state = {}
    for key, shape in shapes.items():
        values = (torch.arange(np.prod(shape, dtype=int)).double().square() + len(key)).sin()
        state[key] = (values * (100 if key.startswith("mapping.fc") else 1)).float().view(shape)
    return state


def layer(name, *shape):
    return {f"{name}.weight": shape, f"{name}.bias": shape[:1]}


def nvidia_generator(classes=0):
    shapes = layer("mapping.fc0", 8, 16 if classes else 8) | layer("mapping.fc1", 8, 8)
    shapes |= {"mapping.w_avg": (8,), "synthesis.b4.const": (8, 4, 4)}
    shapes |= layer("mapping.embed", 8, classes) if classes else {}
    for side in (4, 8, 16):
        block = f"synthesis.b{side}"
        for name in [f"{block}.conv0", f"{block}.conv1"][side == 4 :]:
            shapes |= layer(name, 8, 8, 3, 3) | layer(f"{name}.affine", 8, 8)
            shapes |= {f"{name}.noise_strength": (), f"{name}.noise_const": (side, side)}
        shapes |= layer(f"{block}.torgb", 3, 8, 1, 1) | layer(f"{block}.torgb.affine", 8, 8)
    return filled(shapes) | {"synthesis.b8.resample_filter": FILTER}


def nvidia_discriminator(classes=0, skips=True):
    shapes = layer("b16.fromrgb", 8, 3, 1, 1) | layer("b4.conv", 8, 9, 3, 3)
    shapes |= layer("b4.fc", 8, 128) | layer("b4.out", 8 if classes else 1, 8)
    for side in (16, 8):
        shapes |= layer(f"b{side}.conv0", 8, 8, 3, 3) | layer(f"b{side}.conv1", 8, 8, 3, 3)
        shapes |= {f"b{side}.skip.weight": (8, 8, 1, 1)} if skips else {}
    for index in range(8 if classes else 0):
        shapes |= layer("mapping.embed", 8, classes) | layer(f"mapping.fc{index}", 8, 8)
    return filled(shapes) | {"b16.resample_filter": FILTER}


def write_pickle(path, clamp=256, **networks):
    """As NVIDIA's code does, with stand-ins for the two names of its own that a file holds."""

    def rebuild(description):
        raise AssertionError("This would run the embedded source.")

    easy_dict = type("EasyDict", (dict,), {"__module__": "dnnlib.util"})
    rebuild.__module__, rebuild.__qualname__ = (
        "torch_utils.persistence",
        "_reconstruct_persistent_obj",
    )

    class Persistent(torch.nn.Module):
        def __reduce__(self):
            source = "open('ran', 'w')"
            return rebuild, ({"type": "class", "module_src": source, "state": vars(self)},), None

    def nested(state):
        module = Persistent()
        module.weight_gain, module.init_kwargs = 1 / np.sqrt(8), easy_dict(a=1)
        for name in dict.fromkeys(key.split(".")[0] for key in state):
            if name not in state:
                inner = {
                    key[len(name) + 1 :]: state[key] for key in state if key.startswith(f"{name}.")
                }
                module.add_module(name, nested(inner))
            elif name in ("w_avg", "noise_const", "resample_filter"):
                module.register_buffer(name, state[name])
            else:
                module.register_parameter(name, torch.nn.Parameter(state[name]))
                module.conv_clamp = clamp
        return module

    with pytest.MonkeyPatch.context() as patch:
        for name in ("dnnlib", "dnnlib.util", "torch_utils", "torch_utils.persistence"):
            patch.setitem(sys.modules, name, module := types.ModuleType(name))
            module.EasyDict, module._reconstruct_persistent_obj = easy_dict, rebuild
        content = {name: nested(state) for name, state in networks.items()}
        Path(path).write_bytes(pickle.dumps(content | {"augment_pipe": None}))
    return path


@pytest.mark.parametrize("form", ["pickle", "state dicts"])
def test_nvidias_layout_gives_the_reference_s_numbers(form):
    if form == "pickle":
        stale = {key: value / 2 for key, value in nvidia_generator().items()}
        files = [write_pickle("a.pkl", G=stale, G_ema=nvidia_generator(), D=nvidia_discriminator())]
    else:
        torch.save(nvidia_generator(), "g.pt")
        torch.save(nvidia_discriminator(), "d.pt", _use_new_zipfile_serialization=False)
        files = ["g.pt", "d.pt"]
    main(["import", "stylegan2", *files, "--out=model"])
    model = pl_gans.load("model")
    images = model(torch.arange(32.0).cos().view(4, 8))
    found = torch.stack([images.mean(), images[0, 0, 0, 0], images[1, 1, 5, 10]])
    torch.testing.assert_close(found, torch.tensor([-1.0693, -1.9590, -2.2738]), atol=1e-4, rtol=0)
    expected = torch.tensor([-2.4853, -2.4712, -2.4796, -2.4957])
    torch.testing.assert_close(model.score(images), expected, atol=1e-4, rtol=0)
    assert_identical(
        model.styles(model.latents(1), truncation=0)[0, 3], nvidia_generator()["mapping.w_avg"]
    )
    assert model.clamp == 256 and not Path("ran").exists()


def test_a_conditional_pickle_without_skips_or_a_clamp():
    networks = {"G_ema": nvidia_generator(3), "D": nvidia_discriminator(3, skips=False)}
    write_pickle("a.pkl", clamp=None, **networks)
    main(["import", "stylegan2", "a.pkl", "--labels", "cat", "dog", "eel", "--out=model"])
    model, state = pl_gans.load("model"), networks["G_ema"]
    assert (model.labels, model.clamp, model.discriminator_skips) == (
        ["cat", "dog", "eel"],
        None,
        False,
    )

    latents, normalize = model.latents(2), plain.Normalize()
    embedded = state["mapping.embed.weight"][:, 1] / 3**0.5 + state["mapping.embed.bias"]
    styles = torch.cat([normalize(latents), normalize(embedded.expand(2, -1))], 1)
    for name in ("mapping.fc0", "mapping.fc1"):
        rows = styles @ state[f"{name}.weight"].T * 0.01 / styles.shape[1] ** 0.5
        styles = plain.activate(rows, 0.01 * state[f"{name}.bias"])
    torch.testing.assert_close(model.styles(latents, "dog")[:, 0], styles)
    assert_identical(model.discriminator.mapping.layers[7].bias, networks["D"]["mapping.fc7.bias"])
    with pytest.raises(InputError, match="3 classes, but 2 labels"):
        import_model("a.pkl", labels=["cat", "dog"])


def random_networks():
    networks = plain.Generator([24, 24, 16, 8], 6, layers=3), plain.Discriminator([24, 24, 16, 8])
    for network in networks:
        for weight in network.parameters():
            weight.data += 0.3 * torch.randn_like(weight)
    return networks


def as_basicsr(state, *renames):
    state = {key: value for key, value in state.items() if not key.endswith("kernel")}
    for pattern, new in renames:
        state = {re.sub(pattern, new, key): value for key, value in state.items()}
    return state


@pytest.mark.parametrize("project", ["rosinality", "basicsr"])
def test_the_other_layouts_agree_with_networks_that_have_a_kernel_for_each_image(project):
    generator, judge = random_networks()
    if project == "rosinality":
        content = {"g_ema": generator.state_dict(), "d": judge.state_dict()}
        torch.save(content | {"args": argparse.Namespace(size=32)}, "a.pt")
        model = import_model("a.pt")
    else:
        renames = [
            (r"^style\.", "style_mlp."),
            ("^input.input", "constant_input.weight"),
            ("^conv", "style_conv"),
            (r"\.conv\.", ".modulated_conv."),
            (r"\.noise\.", "."),
            ("noise_", "noise"),
        ]
        torch.save({"params_ema": as_basicsr(generator.state_dict(), *renames)}, "g.pth")
        torch.save({"params": as_basicsr(judge.state_dict(), ("^convs", "conv_body"))}, "d.pth")
        model = import_model("g.pth", "d.pth")
    latents = model.latents(8)
    images = generator(generator.styles(latents), stored_noise=True)
    torch.testing.assert_close(model(latents), images, atol=1e-4, rtol=1e-4)
    torch.testing.assert_close(model.score(images), judge(images)[:, 0], atol=1e-4, rtol=1e-4)
    mean = generator.style(torch.randn(20_000, 6)).mean(0)
    torch.testing.assert_close(model.styles(latents, truncation=0)[0, 0], mean, atol=0.06, rtol=0)


def test_fine_tuning_starts_from_both_networks_and_can_freeze(photos):
    generator, judge = random_networks()
    torch.save({"g_ema": generator.state_dict(), "d": judge.state_dict()}, "a.pt")
    main(["import", "stylegan2", "a.pt", "--out=model"])
    model = pl_gans.load("model", freeze_discriminator=1)
    assert_identical(model.generator.synthesis.constant, generator.input["input"])
    assert_identical(model.discriminator.hidden.weight, judge.final_linear[0].weight)
    before, horizons = weights(model.discriminator), []
    note = After(lambda _, module: horizons.append(module.augment.horizon))
    run = trainer(1, callbacks=[note], enable_checkpointing=True)
    run.fit(model, folder(photos))
    kept = {key for key, value in weights(model.discriminator).items() if value.equal(before[key])}
    assert kept == {key for key in before if key.startswith(("from_image", "blocks.0"))}

    again = pl_gans.StyleGAN2Module(**model.options())
    path = run.checkpoint_callback.last_model_path
    trainer(2, callbacks=[note]).fit(again, folder(photos), ckpt_path=path)
    assert horizons == [100_000, 100_000]

    main(["import", "stylegan2", "a.pt", "--no-discriminator", "--out=alone"])
    with pytest.raises(InputError, match="would freeze random weights"):
        pl_gans.load("alone", freeze_discriminator=1)


class Calls:
    def __init__(self, function, *arguments):
        self.call = function, arguments

    def __reduce__(self):
        return self.call


def saved_by_torch(content):
    torch.save(content, "inner.pt", _use_new_zipfile_serialization=False)
    return Path("inner.pt").read_bytes()


@pytest.mark.parametrize(
    "content",
    [
        lambda: pickle.dumps({"G_ema": Calls(os.mkdir, "ran")}),
        lambda: pickle.dumps(Calls(eval, "open('ran', 'w')"), protocol=0),
        lambda: pickle.dumps(
            Calls(torch.storage._load_from_bytes, saved_by_torch(Calls(os.mkdir, "ran")))
        ),
        lambda: saved_by_torch({"g_ema": Calls(os.mkdir, "ran")}),
        lambda: b"\x80\x04ccollections\nOrderedDict.fromkeys\n.",
        lambda: b"cthis\ns\n.",
    ],
    ids=["call", "old protocol", "within a storage", "torch's format", "attribute", "import"],
)
def test_a_file_that_names_anything_else_is_refused_unrun(content):
    Path("a.pkl").write_bytes(content())
    with pytest.raises(InputError, match=r"Nothing in it was run|not a checkpoint"):
        import_model("a.pkl")
    assert not Path("ran").exists() and "this" not in sys.modules


def test_a_pickle_cannot_change_what_the_next_one_is_read_with():
    change = b"\x80\x02ctorch._utils\n_rebuild_tensor_v2\n}X\x01\x00\x00\x00aK\x01sb."
    Path("a.pkl").write_bytes(change)
    with pytest.raises(InputError, match="does not hold"):
        import_model("a.pkl")
    assert not hasattr(torch._utils._rebuild_tensor_v2, "a")


@pytest.mark.parametrize(
    ("change", "message"),
    [
        ({"synthesis.input.weight": torch.ones(2)}, "StyleGAN3"),
        ({"synthesis.b8.resample_filter": torch.ones(4, 4)}, "not StyleGAN2's filter"),
        ({"synthesis.b8.conv0.weight": torch.ones(8, 8, 5, 5)}, r"shape \(8, 8, 5, 5\)"),
        ({"mapping.fc1.bias": torch.full((8,), torch.nan)}, "finite"),
        ({"mapping.w_avg": torch.ones(3)}, "mean style has shape"),
        ({"synthesis.b8.skip.weight": torch.ones(1)}, "Unknown:.*b8.skip"),
        ({"synthesis.b8.conv1.bias": "text"}, "Missing"),
    ],
)
def test_other_networks_are_refused_by_name(change, message):
    torch.save(nvidia_generator() | change, "a.pt")
    with pytest.raises(InputError, match=message):
        import_model("a.pt")


def test_files_of_other_kinds_are_refused():
    whole = Path(write_pickle("a.pkl", G_ema=nvidia_generator())).read_bytes()
    for content, message in [
        (whole[: len(whole) // 2], "truncated"),
        (b"", "truncated"),
        (b"cdnnlib.tflib.network\nNetwork\n.", "TensorFlow"),
        (pickle.dumps({"G_ema": 3}), "does not hold"),
        (saved_by_torch({"weight": torch.ones(1)}), "does not hold a StyleGAN2 generator"),
    ]:
        Path("b.pkl").write_bytes(content)
        with pytest.raises(InputError, match=message):
            import_model("b.pkl")
