import os
import signal
from collections import defaultdict

import pytest
import torch
from hypothesis import settings

from tests.drawn import draw_sets
from tests.families import FAMILIES

QUICK_PRESETS = ("fastgan", "pix2pix")

settings.register_profile("quick", max_examples=30, deadline=None, derandomize=True, database=None)
settings.load_profile("quick")

# One thread here and in every subprocess, so that sums round alike and two tests fit two cores.
os.environ.update(
    OMP_NUM_THREADS="1", WANDB_MODE="offline", WANDB_SILENT="true", HF_HUB_OFFLINE="1"
)
torch.set_num_threads(1)
# A shell's background jobs ignore Ctrl-C, and the programs that tests interrupt would inherit that.
signal.signal(signal.SIGINT, signal.default_int_handler)


@pytest.hookimpl(tryfirst=True)
def pytest_collection_modifyitems(items):
    """Of a test that runs on every preset, `make test` takes two, and `make test-all` the rest."""
    cases = defaultdict(list)
    for item in items:
        values = getattr(item, "callspec", None) and item.callspec.params.values()
        for name in (
            value for value in values or () if isinstance(value, str) and value in FAMILIES
        ):
            cases[item.function].append((item, name))
    for found in cases.values():
        if len({name for _, name in found}) > 5:
            for item in (item for item, name in found if name not in QUICK_PRESETS):
                item.add_marker(pytest.mark.slow)


@pytest.fixture(autouse=True)
def isolated(tmp_path, monkeypatch):
    """Each test has its own working folder, caches and environment."""
    environment = dict(os.environ)
    monkeypatch.chdir(tmp_path)
    os.environ["PL_GANS_CACHE"] = str(tmp_path / "cache")
    os.environ["TORCH_HOME"] = str(tmp_path / "torch")
    monkeypatch.setattr(torch.hub, "download_url_to_file", lambda url, *_, **__: pytest.fail(url))
    torch.manual_seed(0)
    yield
    os.environ.clear()
    os.environ.update(environment)


@pytest.fixture(scope="session")
def photos(tmp_path_factory):
    """Twelve drawn images: an epoch of three batches of four."""
    return draw_sets(tmp_path_factory.mktemp("sets"))


@pytest.fixture(scope="session")
def checkpoint(tmp_path_factory, photos):
    """A tiny FastGAN after six steps."""
    from tests.support import fastgan, folder, trainer

    run = trainer(6, default_root_dir=tmp_path_factory.mktemp("run"), enable_checkpointing=True)
    run.fit(fastgan(), folder(photos))
    return run.checkpoint_callback.last_model_path
