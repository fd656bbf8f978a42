"""The notebooks and the manual's examples run, at small size."""

import re
import shlex
import shutil

import nbformat
import pytest
from nbclient import NotebookClient

from pl_gans.cli import main
from tests.support import REPOSITORY, saved_state


def blocks(page, language):
    return re.findall(rf"(?s)```{language}\n(.*?)```", (REPOSITORY / page).read_text())


def test_writing_your_own_gan(photos):
    shutil.copytree(photos, "photos")
    (example,) = blocks("docs/own-gan.md", "python")
    exec(example, {"__name__": "example"})
    assert saved_state("runs/tiny-1/last.ckpt")["step"] == 20 and example.count("\n") < 40


@pytest.mark.slow
def test_using_a_trained_model(checkpoint, photos, tmp_path):
    shutil.copytree(photos, "photos")
    (tmp_path / "runs/fastgan-1").mkdir(parents=True)
    shutil.copy(checkpoint, "runs/fastgan-1")
    exec(*blocks("docs/using.md", "python"), {})
    for line in "".join(blocks("docs/using.md", "bash")).splitlines():
        shorter = ["--trainer.max_steps=1", "--fid=null"] if " fit " in line else []
        main([*shlex.split(line)[1:], *shorter])
    for result in (
        "walk.gif",
        "walk.webp",
        "model/model.onnx",
        "samples/latents-00000.png",
        "runs/fastgan-2",
    ):
        assert (tmp_path / result).exists()


def test_the_notebook_runs_and_updates_its_grid_in_place(tmp_path):
    notebook = nbformat.read(REPOSITORY / "notebooks/fastgan.ipynb", 4)
    for cell in notebook.cells:
        cell.source = cell.source.replace("STEPS = 1000", "STEPS = 20")
    NotebookClient(notebook, timeout=200, resources={"metadata": {"path": tmp_path}}).execute()
    (training,) = (cell for cell in notebook.cells if "trainer.fit" in cell.source)
    assert sum("image/png" in output.get("data", {}) for output in training.outputs) == 1
    assert len(list(tmp_path.glob("runs/*/samples/*.png"))) == 10
