"""The notebooks, and every example and command in the README and the manual, at small size."""

import contextlib
import json
import re
import shlex
import shutil
import subprocess
from pathlib import Path

import nbformat
import pytest
import torch
import yaml
from nbclient import NotebookClient
from PIL import Image

import pl_gans
from benchmarks.plain_real_esrgan import Compact
from pl_gans.cli import main
from tests.drawn import SYLLABLES
from tests.families import FAMILIES
from tests.models.test_hifigan import saved as saved_vocoder
from tests.models.test_stylegan2_importing import (
    nvidia_discriminator,
    nvidia_generator,
    write_pickle,
)
from tests.support import REPOSITORY, finish, saved_state, start, trainer

PAGES = ["README.md", *sorted(f"docs/{path.name}" for path in REPOSITORY.glob("docs/*.md"))]
# What stands in for each path in the examples, among the drawn sets.
STAND_INS = {
    "photos": "photos daisy labels zebras faces small wallpapers celeba/images",
    "photos/00000.png": "photo.jpg mountains.png pasted.png",
    "pairs": "facades",
    "domains": "horse2zebra",
    "domains/trainA": "flowers/daisy",
    "domains/trainB": "flowers/sunflowers",
    "classes": "fashion",
    "shapes": "birds emoji",
    "glyphs": "fonts",
    "glyphs/weight 1": "my-glyphs",
    "voices": "digits prompts",
    "voices/deep": "voices/anna",
    "voices/high": "voices/ben",
    "voices/deep/0.wav": "anna.wav speech.wav",
    "voices/high/0.wav": "a.wav b.wav",
}
NETWORKS = """
from pl_gans.layers import sample_norm
from pl_gans.models.dcgan import networks

class Generator(networks.Generator):
    def __init__(self, width: int):
        super().__init__((32, 32), 3, width, 8)

class Critic(networks.Discriminator):
    def __init__(self):
        super().__init__((32, 32), 3, 2, sample_norm)
"""


def blocks(page, language):
    return re.findall(rf"(?s)```{language}\n(.*?)```", (REPOSITORY / page).read_text())


def commands(page, language="bash"):
    text = "".join(blocks(page, language)).replace("\\\n", "").replace("$HOME", ".")
    lines = re.findall(r"(?m)^(?:srun )?pl-gans (.*)", text)
    return [shlex.split(line, comments=True) for line in lines]


def pages_with(find):
    return pytest.mark.parametrize("page", [page for page in PAGES if find(page)])


@pytest.fixture
def examples(page, photos, checkpoint):
    """The files that a page's examples name, in the working folder."""
    for source, names in STAND_INS.items():
        for name in map(Path, names.split()):
            name.parent.mkdir(exist_ok=True)
            name.symlink_to(photos.parent / source)
    Image.new("L", (40, 40), 255).save("mask.png")
    rows = (f"{index:05d}.png,{index % 2},{index // 6}\n" for index in range(12))
    Path("celeba/list_attr.csv").write_text("".join(["file,Blond_Hair,Male\n", *rows]))
    torch.save({"params": Compact(3, 2, 1).state_dict()}, "realesr-general-x4v3.pth")
    if page == "docs/classes.md":
        Path("flowers/sunflowers").rename("flowers/tulips")
    if page in ("docs/using.md", "docs/evaluation.md"):
        Path("runs/fastgan-1").mkdir(parents=True)
        for name in ("last.ckpt", "best.ckpt"):
            shutil.copy(checkpoint, f"runs/fastgan-1/{name}")
        main(["generate", "runs/fastgan-1", "--seed=1"])


def shrunk(words, photos):
    """A command with flags that make it quick and keep it from downloading."""
    if words[0] == "fit" and "--resume" in words and not {"--preset", "--config"} & {*words}:
        return words
    if words[0] == "fit":
        family = FAMILIES[words[words.index("--preset") + 1] if "--preset" in words else "fastgan"]
        if "resnet18.tv_in1k" in words:
            family = FAMILIES["projected-gan+paper"]
        sections = {
            "model": {
                key: value for key, value in family.tiny(photos).items() if key != "encoders"
            },
            "data": family.source.options,
            "trainer": {"max_steps": 3, "accelerator": "cpu", "devices": 1, "num_nodes": 1},
        }
        flags = [
            f"--{section}.{key}={value if isinstance(value, str) else json.dumps(value)}"
            for section, options in sections.items()
            for key, value in options.items()
        ]
        script = ["--data.script=korean"] if "--data.script" in words else []
        return [*words, *flags, *script, "--fid=null"]
    if words[:2] == ["validate", "general/"]:  # An import has the published options.
        return [*words, "--model.lpips=false", "--data.image_size=32"]
    if words[0] == "evaluate":
        weights = photos.parent / "resnet.safetensors"
        return [*words, "--extractor=test_resnet", f"--weights={weights}", "--count=8"]
    if "--references" in words and "--text" in words:  # The drawn fonts have few syllables.
        words[words.index("--text") + 1] = "".join(list(SYLLABLES)[:2])
    return [*words, *["--steps=2"] * (words[0] in ("demo", "project"))]


@pytest.mark.slow
@pages_with(commands)
def test_the_commands_run_and_write_what_they_name(page, photos, examples):
    for words in commands(page):
        if ">" in words:
            with (
                open(words[-1], "w") as file,
                contextlib.redirect_stdout(file),
                pytest.raises(SystemExit, match="0"),
            ):
                main(words[:-2])
            continue
        main(shrunk(words, photos))
        if "--out" in words:
            assert Path(words[words.index("--out") + 1]).exists()
        elif words[0] == "fit":
            assert list(Path().glob("**/runs/*/last.ckpt"))


def test_the_commands_for_a_class_of_your_own_run(photos, monkeypatch):
    (example,) = blocks("docs/own-parts.md", "python")
    Path("my_module.py").write_text(example.partition("\nmodel = ")[0])
    monkeypatch.syspath_prepend(".")
    Path("facades").symlink_to(photos.with_name("pairs"))
    Path("labels").symlink_to(photos)
    for words in commands("docs/own-parts.md", "console"):
        main(shrunk(words, photos))
    assert len(list(Path("results").iterdir())) == 12


def test_the_commands_for_released_stylegan2_weights_run(photos):
    write_pickle("ffhq.pkl", G_ema=nvidia_generator(), D=nvidia_discriminator())
    Path("photos").symlink_to(photos)
    importing, fitting = commands("docs/stylegan2.md", "console")
    main(importing)
    # The stand-in has fewer stages than the page freezes.
    small = "--model.freeze_discriminator=1 --data.batch_size=4 --trainer.max_steps=1 --fid=null"
    main([*fitting, *small.split()])
    assert saved_state("runs/stylegan2-1/last.ckpt")["step"] == 1


def test_the_commands_for_a_released_vocoder_run(photos):
    saved_vocoder()
    Path("g_0").rename("generator_v2")
    Path("anna.wav").symlink_to(photos.with_name("voices") / "deep/0.wav")
    voices = pl_gans.SpeechDataModule(photos.with_name("voices"))
    trainer(1, enable_checkpointing=True).fit(pl_gans.CycleGANVCModule(width=2), voices)
    for words in commands("docs/hifigan.md", "console"):
        main(words)
    assert Path("converted/anna.wav").exists()


@pages_with(lambda page: blocks(page, "yaml"))
def test_the_configs_train(page, photos, examples, monkeypatch):
    Path("my_networks.py").write_text(NETWORKS)
    monkeypatch.syspath_prepend(".")
    (config,) = blocks(page, "yaml")
    Path("config.yaml").write_text(config)
    preset = "dcgan" if "DCGAN" in config else "fastgan"
    main(shrunk(["fit", "--preset", preset, "--config=config.yaml", "--data.root=photos"], photos))
    (run,) = Path("runs").iterdir()
    used = yaml.safe_load((run / "config.yaml").read_text())
    for section, given in yaml.safe_load(config).items():
        assert all(used[section]["init_args"][key] for key in given["init_args"])


def test_the_slurm_script_is_valid_shell():
    (script,) = (block for block in blocks("docs/cluster.md", "bash") if "#SBATCH" in block)
    assert subprocess.run(["bash", "-n"], input=script, text=True).returncode == 0


@pages_with(lambda page: blocks(page, "python"))
def test_the_python_examples_run(page, photos, examples):
    (example,) = blocks(page, "python")
    smaller = {
        "50_000": "20",
        "(image_size=": "(width=2, image_size=",
        "256": "32",
        "steps=100": "steps=2",
    }
    smaller['"dinov2"'] = f'"test_resnet", "{photos.parent / "resnet.safetensors"}"'
    for large, small in smaller.items():
        example = example.replace(large, small)
    exec(example, {"__name__": "example"})
    assert example.count("\n") < 40
    if page == "docs/using.md":
        assert Path("walk.gif").exists() and Path("model/model.onnx").exists()
    else:
        assert saved_state(*Path().glob("runs/*/last.ckpt"))["step"] == 20


@pytest.mark.slow
@pytest.mark.parametrize("name", sorted(path.stem for path in REPOSITORY.glob("notebooks/*.ipynb")))
def test_the_notebook_runs_and_shows_pictures(name, tmp_path):
    notebook = nbformat.read(REPOSITORY / f"notebooks/{name}.ipynb", 4)
    for cell in notebook.cells:
        cell.source = re.sub(r"STEPS = \d+", "STEPS = 20", cell.source)
    NotebookClient(notebook, timeout=200, resources={"metadata": {"path": tmp_path}}).execute()
    outputs = [cell.get("outputs", []) for cell in notebook.cells]
    for cell, shown in zip(notebook.cells, outputs):
        # Each fit has one grid, which is updated in place.
        if fits := len(re.findall(r"(?m)^(?:trainer\.|\w+ = )?fit\(", cell.source)):
            assert sum("image/png" in part.get("data", {}) for part in shown) == fits
    assert len(list(next(tmp_path.glob("**/runs/*-1")).glob("samples/*.png"))) == 10
    if name == "multi-device":
        assert "differ by at most 0 grey levels" in str(outputs)
        logs = [path.read_bytes() for path in tmp_path.glob("*/wandb/offline-run-*/*.wandb")]
        assert len(logs) == 3 and all(b"loss/generator/adversarial" in log for log in logs)


@pytest.mark.slow
def test_the_manual_builds_without_warnings(tmp_path):
    finish(start("-m", "mkdocs", "build", "--site-dir", tmp_path / "site", cwd=REPOSITORY))
    assert "Image i depends only on" in (tmp_path / "site/api/tasks.html").read_text()
