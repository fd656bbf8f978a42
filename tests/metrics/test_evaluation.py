"""Scores against torch-fidelity and torchmetrics, and the callbacks that report them."""

import hashlib
import json
import os
import warnings
from pathlib import Path
from urllib.error import URLError

import numpy as np
import pytest
import timm
import torch
import torch_fidelity
from lightning.pytorch.loggers import TensorBoardLogger, WandbLogger
from PIL import Image
from safetensors.torch import save_file
from torch import nn
from torch.utils.data import DataLoader
from torch_fidelity import feature_extractor_inceptionv3 as inception
from torch_fidelity import metric_fid
from torchmetrics.image import FrechetInceptionDistance, KernelInceptionDistance

import pl_gans
from pl_gans.callbacks import FID, SampleGrid
from pl_gans.cli import main
from pl_gans.data import draw_flowers, read_image
from pl_gans.errors import InputError
from pl_gans.metrics import Evaluator, Extractor, Features, Images, compare, frechet_distance
from tests.support import PixelFeatures, fastgan, folder, saved_state, trainer


class Given(nn.Identity):
    def __init__(self, width):
        super().__init__()
        self.num_features = width


def features(count, width, shift=0):
    return torch.randn(count, width) @ torch.randn(width, width) / width**0.5 + shift


def images_of(tensor):
    return Images(len(tensor), lambda indices: tensor[indices])


def drawn(count, seed):
    root = draw_flowers(f"drawn-{seed}", count, 32, seed)
    return torch.stack([read_image(path) for path in sorted(root.iterdir())])


@pytest.mark.parametrize(
    "real, fake, width", [(100, 3000, 256), (2500, 400, 64), (30, 20, 128), (2, 2, 5)]
)
def test_frechet_distance_agrees_with_both_libraries(real, fake, width):
    real, fake = features(real, width), features(fake, width, 0.2)
    oracle = FrechetInceptionDistance(Given(width))
    oracle.update(real.double(), real=True)
    oracle.update(fake.double(), real=False)
    statistics = (metric_fid.fid_features_to_statistics(part) for part in (real, fake))
    (other,) = metric_fid.fid_statistics_to_metric(*statistics, verbose=False).values()
    assert frechet_distance(real, fake) == pytest.approx(oracle.compute().item(), rel=1e-4)
    assert frechet_distance(real, fake) == pytest.approx(other, rel=1e-4)


def test_frechet_closed_forms_and_bad_input():
    real = features(100, 2048)
    assert frechet_distance(real, real) == pytest.approx(0, abs=1e-3)
    assert frechet_distance(real, real + 0.5) == pytest.approx(512, rel=1e-5)
    for bad in (real[:1], real[:, :5], real * torch.nan):
        with pytest.raises(InputError):
            frechet_distance(real, bad)


def test_kid_agrees_with_torchmetrics_and_precision_is_not_recall():
    real = torch.randn(200, 4)
    narrow = 0.2 * torch.randn(200, 4)
    oracle = KernelInceptionDistance(Given(4), subsets=1, subset_size=200)
    oracle.update(real, real=True)
    oracle.update(narrow, real=False)
    scores = compare(Features(real), Features(narrow))
    assert scores["kid"] == pytest.approx(oracle.compute()[0].item(), rel=1e-4)
    assert scores["precision"] > 0.9 and scores["recall"] < 0.2
    assert scores["diversity"] == pytest.approx(0.2, abs=0.02)


@pytest.fixture(scope="module")
def stand_in(tmp_path_factory):
    """Random weights in the layout of the canonical file."""
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(inception, "load_state_dict_from_url", lambda *_, **__: {})
        patch.setattr(nn.Module, "load_state_dict", lambda *_: None)
        network = inception.FeatureExtractorInceptionV3("stand-in", ["2048"])
    torch.manual_seed(0)
    for layer in network.modules():
        if isinstance(layer, nn.Conv2d):
            nn.init.kaiming_normal_(layer.weight)
    path = tmp_path_factory.mktemp("weights") / Path(inception.URL_INCEPTION_V3).name
    torch.save(network.state_dict(), path)
    return path


@pytest.mark.slow
def test_the_canonical_path_equals_torch_fidelity(stand_in, capsys):
    cache = Path(os.environ["TORCH_HOME"], "hub", "checkpoints")
    cache.mkdir(parents=True)
    (cache / stand_in.name).symlink_to(stand_in)
    fake, real = (str(draw_flowers(f"set-{seed}", 20, 48, seed)) for seed in (0, 1))
    main(["evaluate", fake, real, "--batch_size=7", "--device=cpu"])
    ours = json.loads(capsys.readouterr().out)
    everything = dict.fromkeys(("fid", "kid", "isc", "prc"), True)
    theirs = torch_fidelity.calculate_metrics(
        input1=fake,
        input2=real,
        cuda=False,
        kid_subset_size=20,
        verbose=False,
        save_cpu_ram=True,
        feature_extractor="inception-v3-compat",
        **everything,
    )
    names = {
        "fid": "frechet_inception_distance",
        "kid": "kernel_inception_distance_mean",
        "inception_score": "inception_score_mean",
        "precision": "precision",
        "recall": "recall",
    }
    for name, their_name in names.items():
        assert ours[name] == pytest.approx(theirs[their_name], rel=1e-4, abs=1e-6)
    assert ours["protocol"]["real_images"] == 20 and "299" in ours["protocol"]["resize"]


def test_a_local_file_is_called_fid_only_if_it_is_the_canonical_one(stand_in, monkeypatch):
    assert Extractor(str(stand_in)).suffix == "_inception_local"
    digest = hashlib.sha256(stand_in.read_bytes()).hexdigest()
    monkeypatch.setattr("pl_gans.metrics.extractors.CANONICAL_HASH", digest[:8])
    assert Extractor("inception", str(stand_in)).suffix == ""


@pytest.mark.parametrize("extractor", ["inception", "dinov2"])
def test_missing_weights_stop_the_run_before_step_one(photos, monkeypatch, extractor):
    def offline(*_, **__):
        raise URLError("no network")

    monkeypatch.setattr(torch.hub, "download_url_to_file", offline)
    monkeypatch.setattr(timm, "create_model", offline)
    run = trainer(2, callbacks=[FID(extractor)])
    with pytest.raises(InputError, match=r"no network.*Ways out"):
        run.fit(fastgan(), folder(photos))
    assert run.global_step == 0


def test_bad_extractors_are_explained():
    with pytest.raises(InputError, match="Unknown extractor 'dino'"):
        Extractor("dino")
    with pytest.raises(InputError, match="must take uint8"):
        Extractor(nn.Conv2d(3, 4, 1))
    torch.save({"weight": Path("not a tensor")}, "pickled.pth")
    with pytest.raises(InputError, match="UnpicklingError"):
        Extractor("pickled.pth")


@pytest.fixture
def resnet():
    save_file(timm.create_model("test_resnet").state_dict(), "resnet.safetensors")
    return Extractor("test_resnet", "resnet.safetensors")


def test_a_timm_model_gives_its_own_names_at_any_batch_size_and_precision(resnet):
    real, fake = images_of(drawn(12, 0)), images_of(drawn(11, 1))
    first = Evaluator(resnet, real, batch_size=32).evaluate(fake).scores
    with torch.autocast("cpu", torch.bfloat16):
        second = Evaluator(resnet, real, batch_size=5).evaluate(fake).scores
    assert first == pytest.approx(second, rel=1e-4, abs=1e-7)
    assert {"fd_test_resnet", "inception_score_test_resnet"} <= first.keys() and "fid" not in first


def test_real_features_are_cached_by_content(resnet):
    real, passes = drawn(6, 0), []
    resnet.network.register_forward_hook(lambda *_: passes.append(1))
    for images in (real, real.clone(), 255 - real):
        Evaluator(resnet, images_of(images)).real_features()
    assert len(passes) == 2


@pytest.mark.parametrize(
    "kind, warning", [("constant", "nearly all alike"), ("copies", "copying"), ("healthy", None)]
)
def test_collapse_and_copying_raise_a_warning(kind, warning):
    real, fresh = drawn(60, 0), drawn(60, 1)
    noisy, twins = (real + torch.randn(2, *real.shape) * 3).clamp(0, 255).byte()
    noisy[::2] = noisy[::2].flip(3)
    fake = {"constant": fresh[:1].expand(60, -1, -1, -1), "copies": noisy, "healthy": fresh}[kind]
    evaluator = Evaluator(Extractor(PixelFeatures()), images_of(torch.cat([real, real, twins])))
    with warnings.catch_warnings(record=True, action="always") as caught:
        evaluation = evaluator.evaluate(images_of(fake))
    assert [warning in str(item.message) for item in caught] == [True] * bool(warning)
    if kind == "copies":
        grid = evaluator.neighbor_grid(images_of(fake), evaluation).float()
        assert (grid[:, 2:34, 2:34] - grid[:, 2:34, 36:68]).abs().mean() < 4


def test_the_callback_scores_unaugmented_images_once_and_keeps_the_best(photos):
    extractor, sizes = PixelFeatures(), []
    extractor.register_forward_hook(lambda _, inputs, __: sizes.append(len(inputs[0])))
    callback = FID(extractor, every_n_steps=2, count=9, neighbors=True)
    run = trainer(5, callbacks=[callback], enable_checkpointing=True, precision="bf16-mixed")
    run.fit(fastgan(), folder(photos))
    assert sizes.count(12) == 1 and sizes.count(9) == 3

    records = list(
        map(json.loads, Path("runs/fastgan-1/evaluations.jsonl").read_text().splitlines())
    )
    best = min(records, key=lambda record: record["fd_custom"])
    assert [record["step"] for record in records] == [2, 4, 5]
    assert saved_state("runs/fastgan-1/best.ckpt")["step"] == best["step"]
    real = torch.stack([read_image(path, size=32) for path in photos.iterdir()])
    fake = pl_gans.load("runs/fastgan-1/best.ckpt").sample(9, seed=0)
    assert best["fd_custom"] == pytest.approx(
        frechet_distance(extractor(real), extractor(fake)), rel=1e-4
    )
    assert best["protocol"]["generated_images"] == 9
    assert len(list(Path("runs/fastgan-1/neighbors").iterdir())) == 3


def test_the_callback_takes_a_plain_loader_of_grey_images():
    images, callback, model = (
        torch.rand(10, 1, 32, 32) * 2 - 1,
        FID(PixelFeatures(), count=6),
        fastgan(channels=1),
    )
    trainer(1, callbacks=[callback]).fit(model, DataLoader(images, 4, shuffle=True))
    real, fake = (
        PixelFeatures()(part) for part in (pl_gans.transforms.to_uint8(images), model.sample(6, 0))
    )
    assert callback.scores["fd_custom"] == pytest.approx(3 * frechet_distance(real, fake), rel=1e-4)


def test_evaluation_stays_within_its_share_of_the_time(photos, monkeypatch):
    clock, extractor, model = {"steps": 0, "images": 0}, PixelFeatures(), fastgan()
    monkeypatch.setattr(
        "pl_gans.callbacks.fid.monotonic", lambda: 30 * model.global_step + clock["images"]
    )
    extractor.register_forward_hook(
        lambda _, inputs, __: clock.update(images=clock["images"] + len(inputs[0]))
    )
    trainer(60, callbacks=[FID(extractor, every_n_steps=2, count=16, time_share=0.05)]).fit(
        model, folder(photos)
    )
    assert 0.03 < clock["images"] / (1800 + clock["images"]) <= 0.055


def logged_run(photos, logger):
    callbacks = [SampleGrid(2, count=4), FID(PixelFeatures(), every_n_steps=4, count=8)]
    trainer(6, logger=logger, log_every_n_steps=2, callbacks=callbacks).fit(
        fastgan(), folder(photos)
    )
    return np.array(Image.open("runs/fastgan-1/samples/step-0000006.png"))


def test_tensorboard_gets_everything_on_one_axis(photos):
    import io

    from tensorboard.backend.event_processing.event_accumulator import EventAccumulator

    logger = TensorBoardLogger(".")
    grid, events = logged_run(photos, logger), EventAccumulator(logger.log_dir).Reload()
    assert [event.step for event in events.Scalars("loss/generator/adversarial")] == [2, 4, 6]
    assert [event.step for event in events.Scalars("fd_custom")] == [4, 6]
    assert [event.step for event in events.Images("samples")] == [2, 4, 6]
    logged = Image.open(io.BytesIO(events.Images("samples")[-1].encoded_image_string))
    assert (np.array(logged) == grid).all() and grid[2:34, 2:34].mean() > 30


def test_wandb_gets_everything_on_one_axis(photos):
    logger, rows = WandbLogger(offline=True), []
    log = logger.experiment.log
    logger.experiment.log = lambda row: rows.append(row) or log(row)
    try:
        grid = logged_run(photos, logger)
    finally:
        logger.experiment.finish()
    for key, steps in {
        "loss/generator/adversarial": [2, 4, 6],
        "fd_custom": [4, 6],
        "samples": [2, 4, 6],
    }.items():
        assert [row["trainer/global_step"] for row in rows if key in row] == steps
    assert any((np.array(Image.open(path)) == grid).all() for path in Path("wandb").rglob("*.png"))
