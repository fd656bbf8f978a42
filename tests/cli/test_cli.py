"""The command line."""

import json
import re
from pathlib import Path

import numpy as np
import pytest
import timm
import torch
import yaml
from safetensors.torch import save_file

import pl_gans
from pl_gans.cli import main
from pl_gans.cli.configuration import GANCommandLine
from pl_gans.data import read_image
from tests.families import FAMILIES
from tests.support import TINY_FLAGS, assert_identical, finish, saved_state, start, trainer

LAST = "runs/fastgan-1/last.ckpt"


def fit(photos, steps, *flags, tiny=TINY_FLAGS):
    main(
        [
            "fit",
            "--preset=fastgan",
            f"--data.root={photos}",
            f"--trainer.max_steps={steps}",
            *tiny,
            *flags,
        ]
    )


def refusal(capsys, command, *arguments):
    with pytest.raises(SystemExit) as stop:
        command(*arguments)
    assert stop.value.code == 1
    (message,) = re.findall(r"(?s)^error: (.*)", capsys.readouterr().err, re.MULTILINE)
    return message


def test_help_lists_commands_and_presets_without_importing_torch():
    output = finish(start("-X", "importtime", "-m", "pl_gans", "--help"))
    assert "generate" in output and "fastgan-gp" in output and "torch" not in output


@pytest.mark.parametrize(
    ("flags", "message"),
    [
        (["--data.root=nowhere"], "nowhere does not exist"),
        (["--data.root=empty"], "no images in empty"),
        (["--data.image_size=100"], "64x64 and 128x128"),
        (["--model.image_size=64"], "image_size is 64, but the data's is 32"),
        (["--model.colour=red"], "colour"),
        (["--model.augment=[blur]"], "'cutout'"),
        (["--model.optimization.generator.rate=1"], "no setting rate"),
        (["--trainer.precision=bf16-true"], "bf16-true"),
        (["--trainer.gradient_clip_val=1"], "clip_norm"),
        (["--trainer.accelerator=abacus"], "abacus"),
        (["--ckpt_path=nothing.ckpt"], "nothing.ckpt"),
        (["--trainer.limit_train_batches=0.01"], "limit_train_batches"),
        (["--model.optimization.generator.optimizer=LBFGS"], "closure"),
        (["--preset=stylegan"], "fastgan-gp"),
    ],
)
def test_a_fault_gives_one_message_and_no_run(photos, capsys, flags, message):
    Path("empty").mkdir()
    assert re.search(message, refusal(capsys, fit, photos, 1, *flags))
    assert not Path("runs").exists()


@pytest.mark.parametrize("text", ["trainer:\nseed_everything: 1\n", "trainer:\n  max_steps:\n"])
def test_an_empty_value_in_a_config_is_named(photos, capsys, text):
    Path("mine.yaml").write_text(text)
    command = ["fit", "--preset=fastgan", f"--data.root={photos}", "--config=mine.yaml"]
    assert re.match("`trainer.*` is missing or empty", refusal(capsys, main, command))


def test_the_bar_shows_steps_losses_speed_and_time_left(photos, capsys):
    fit(photos, 4)
    output = capsys.readouterr().out
    assert re.search(r"Step 4/4.*left, images/s=.*discriminator=.*generator=", output)
    assert f"Checkpoint: {Path(LAST).resolve()}" in output


@pytest.mark.parametrize("native, precision", [(True, "bf16-mixed"), (False, "32-true")])
def test_bf16_is_picked_only_where_it_is_native(photos, monkeypatch, native, precision):
    for check in ("_is_avx512_bf16_supported", "_is_amx_tile_supported"):
        monkeypatch.setattr(torch.cpu, check, lambda: native)
    flags = [flag for flag in TINY_FLAGS if "precision" not in flag]
    assert (
        GANCommandLine(["--preset=fastgan", f"--data.root={photos}", *flags]).trainer.precision
        == precision
    )


def test_a_printed_config_trains_the_same_and_can_be_overridden(photos, capsys):
    with pytest.raises(SystemExit):
        fit(photos, 2, "--seed_everything=5", "--print_config")
    Path("printed.yaml").write_text(capsys.readouterr().out)
    main(["fit", "--config", "printed.yaml"])
    fit(photos, 2, "--seed_everything=5")
    main(["fit", "--config", "runs/fastgan-2/config.yaml"])
    for run in (2, 3):
        assert_identical(saved_state(LAST), saved_state(f"runs/fastgan-{run}/last.ckpt"))
    changed = GANCommandLine(
        ["--config=printed.yaml", "--data.image_size=[32,48]", "--model.channels=1"]
    )
    assert changed.model.image_shape == changed.datamodule.image_shapes["image"] == (1, 32, 48)


def test_a_preset_prints_as_a_template(capsys):
    with pytest.raises(SystemExit) as stop:
        main(["fit", "--preset", "fastgan-gp", "--print_config"])
    assert not stop.value.code
    assert yaml.safe_load(capsys.readouterr().out)["model"]["init_args"]["critic_steps"] == 5


def test_yaml_sets_optimizers_and_a_kornia_transform(photos):
    Path("mine.yaml").write_text(f"""
        model:
          class_path: FastGANModule
          init_args:
            width: 2
            optimization:
              generator: {{optimizer: RMSprop, lr: 1e-3, schedule: {{kind: linear, end: 4}}}}
              discriminator: {{betas: [0, 0.9]}}
        data:
          class_path: ImageFolderDataModule
          init_args:
            root: {photos}
            image_size: 32
            transform: {{class_path: kornia.augmentation.RandomGrayscale, init_args: {{p: 1.0}}}}
        trainer: {{max_steps: 2, accelerator: cpu}}
    """)
    main(["fit", "--config=mine.yaml"])
    critic, generator = (state["param_groups"][0] for state in torch.load(LAST)["optimizer_states"])
    assert critic["betas"] == (0, 0.9) and "alpha" in generator and generator["lr"] == 5e-4
    main(["preview", "--config=mine.yaml", "--count=12"])
    grid = read_image("preview.png").int()
    assert grid.shape == (3, 4 * 34 + 2, 8 * 34 + 2)
    assert (grid[0, :34] - grid[2, :34]).abs().max() <= 1 and not torch.equal(
        grid[:, 2:34], grid[:, 36:68]
    )


def test_resume_keeps_saved_options_applies_new_ones_and_refuses_the_impossible(photos, capsys):
    fit(
        photos,
        2,
        "--resume",
        "--model.critic_steps=2",
        "--model.optimization.discriminator.lr=0.003",
    )
    bare = [flag for flag in TINY_FLAGS if "model" not in flag and "size" not in flag]
    fit(
        photos,
        4,
        "--resume",
        "--model.optimization.generator.lr=0.001",
        "--model.average_decay=0.5",
        tiny=bare,
    )
    saved = torch.load(LAST)
    assert saved["global_step"] == 4 and len(list(Path("runs").iterdir())) == 1
    assert [state["param_groups"][0]["lr"] for state in saved["optimizer_states"]] == [0.003, 0.001]
    assert {"critic_steps": 2, "average_decay": 0.5, "width": 2}.items() <= saved[
        "hyper_parameters"
    ].items()
    assert "width (saved: 2, given: 4)" in refusal(
        capsys, fit, photos, 6, "--resume", "--model.width=4"
    )


def test_resume_finds_a_run_under_the_home_folder_and_refuses_another_recipe(
    photos, capsys, monkeypatch
):
    monkeypatch.setenv("HOME", str(Path.cwd()))
    flags = ["--resume", "--trainer.default_root_dir=~/gan"]
    for steps in (1, 2):
        fit(photos, steps, *flags)
    assert [path.name for path in Path("gan/runs").iterdir()] == ["fastgan-1"]
    assert "of the preset fastgan" in refusal(
        capsys, fit, photos, 3, *flags, "--preset=fastgan-gp", "--name=fastgan-1"
    )
    assert "max_exp_avg_sq" in refusal(
        capsys, fit, photos, 3, *flags, "--model.optimization.generator.amsgrad=true"
    )


def test_fine_tuning_takes_the_shape_from_the_export(checkpoint, photos):
    main(["export", checkpoint, "--out=exported", "--no-onnx"])
    still = "--model.optimization.generator.lr=0"
    main(
        [
            "fit",
            "--finetune=exported",
            f"--data.root={photos}",
            "--trainer.max_steps=1",
            "--fid=null",
            still,
        ]
    )
    assert saved_state(LAST)["step"] == 1
    assert_identical(
        pl_gans.load(LAST).generator.large_head.weight,
        pl_gans.load(checkpoint).averaged_generator.large_head.weight,
    )


def test_generate_equals_sample_and_never_overwrites(checkpoint, capsys):
    command = ["generate", checkpoint, "--count=3", "--seed=5", "--out=made", "--device=cpu"]
    main(command)
    images = torch.stack([read_image(path) for path in sorted(Path("made").iterdir())])
    assert_identical(images, pl_gans.load(checkpoint).sample(3, seed=5))
    Path("made/seed5-00002.png").write_text("mine")
    assert "--overwrite" in refusal(capsys, main, command)
    assert Path("made/seed5-00002.png").read_text() == "mine"
    main([*command, "--overwrite"])
    main(["generate", checkpoint, "--count=2", "--out=made"])
    assert len(list(Path("made").iterdir())) == 5


def test_project_generate_and_interpolate_share_latents(checkpoint):
    main(["generate", checkpoint, "--count=2", "--seed=1", "--out=made"])
    main(["project", checkpoint, "--input=made", "--steps=3"])
    assert np.load("projected/latents.npz")["latents"].shape == (2, 8)
    main(["generate", checkpoint, "--latents=projected/latents.npz", "--out=again"])
    assert_identical(
        read_image("again/latents-00000.png"), read_image("projected/00000-seed1-00000.png")
    )
    main(
        [
            "interpolate",
            checkpoint,
            "--latents=projected/latents.npz",
            "--steps=2",
            "--out=walk.webp",
        ]
    )
    assert read_image("walk.webp").shape == (3, 32, 32)


def test_a_checkpoint_scores_the_same_as_a_folder_of_its_samples(checkpoint, photos, capsys):
    save_file(timm.create_model("test_resnet").state_dict(), "resnet.safetensors")
    main(["generate", checkpoint, "--count=10", "--seed=0", "--out=made"])
    capsys.readouterr()
    results = []
    for source in (
        [checkpoint, "--real", str(photos), "--neighbors=near.png"],
        ["made", str(photos)],
    ):
        main(
            [
                "evaluate",
                *source,
                "--count=10",
                "--extractor=test_resnet",
                "--weights=resnet.safetensors",
            ]
        )
        results.append(json.loads(capsys.readouterr().out))
    assert results[0].pop("protocol") == results[1].pop("protocol")
    assert results[0] == pytest.approx(results[1], rel=1e-4) and Path("near.png").exists()


def test_evaluate_reads_the_real_images_as_training_did(photos, capsys):
    save_file(timm.create_model("test_resnet").state_dict(), "resnet.safetensors")
    options = {"extractor": "test_resnet", "weights": "resnet.safetensors", "count": 8}
    scoring = json.dumps({"class_path": "FID", "init_args": options})
    fit(photos, 2, "--data.load_size=48", f"--fid={scoring}")
    capsys.readouterr()
    main(
        [
            "evaluate",
            LAST,
            str(photos),
            "--count=8",
            "--extractor=test_resnet",
            "--weights=resnet.safetensors",
        ]
    )
    logged = json.loads(Path("runs/fastgan-1/evaluations.jsonl").read_text())
    assert json.loads(capsys.readouterr().out)["fd_test_resnet"] == pytest.approx(
        logged["fd_test_resnet"], rel=1e-4
    )


def test_the_demo_says_where_its_results_are(capsys):
    main(["demo", "--steps=2"])
    paths = dict(re.findall(r"(Sample grid|Checkpoint): (.*)", capsys.readouterr().out))
    assert (
        read_image(paths["Sample grid"]).ndim == 3 and saved_state(paths["Checkpoint"])["step"] == 2
    )


def test_commands_that_open_a_model_take_its_own_networks_again(photos, capsys):
    family = FAMILIES["pix2pix"]
    model = family.build(photos, generator=torch.nn.Conv2d(3, 3, 1))
    trainer(1, enable_checkpointing=True).fit(model, family.data(photos))
    with pytest.raises(SystemExit):
        main(["export", "runs/pix2pix-1", "--out=model"])
    assert "--model.generator" in capsys.readouterr().err

    layer = {"in_channels": 3, "out_channels": 3, "kernel_size": 1}
    given = "--model.generator", json.dumps({"class_path": "torch.nn.Conv2d", "init_args": layer})
    main(["export", "runs/pix2pix-1", "--out=model", "--no-onnx", *given])
    main(["generate", "model", f"--input={photos / '00000.png'}", "--out=results", *given])
    (written,) = Path("results").iterdir()
    assert_identical(read_image(written), model.translate(photos / "00000.png")[0])


def test_the_sheet_of_validate_shows_only_held_out_items(photos):
    family = FAMILIES["srgan-compact"]
    for split, paths in (("train", range(10)), ("val", (10, 11))):
        Path("set", split).mkdir(parents=True)
        for name in (f"{index:05d}.png" for index in paths):
            Path("set", split, name).symlink_to(photos / name)
    model = family.build(photos)
    main(
        ["validate", str(pl_gans.export(model, "model")), "--data.root=set", "--model.lpips=false"]
    )
    side, gap = model.image_shapes["high"][1], 2
    assert read_image("validate-1.png").shape[1] == 2 * (side + gap) + gap
