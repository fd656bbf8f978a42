"""HiFi-GAN against the textbook networks and loop, which share no code with it."""

import json
from pathlib import Path

import numpy as np
import onnxruntime
import pytest
import torch
from safetensors.torch import save_file
from torch.nn.utils import parametrize

import pl_gans
from benchmarks import plain_hifigan as plain
from pl_gans.cli import main
from pl_gans.data import read_audio
from pl_gans.errors import InputError
from pl_gans.models.hifigan.architecture import VERSIONS
from pl_gans.models.hifigan.importing import import_model
from pl_gans.models.hifigan.networks import Discriminators, Generator
from pl_gans.models.hifigan.released import copy_discriminators
from pl_gans.tasks import vocoder
from tests.drawn import record, say
from tests.families import FAMILIES
from tests.support import assert_identical, descend, loader, plain_sgd, size_of, trainer, weights

FAMILY = FAMILIES["hifigan"]
SMALL = plain.V2 | {"upsample_initial_channel": 16}
V3 = plain.V2 | {
    "resblock": "2",
    "upsample_rates": [8, 8, 4],
    "upsample_kernel_sizes": [16, 16, 8],
    "upsample_initial_channel": 256,
    "resblock_kernel_sizes": [3, 5, 7],
    "resblock_dilation_sizes": [[1, 2], [2, 6], [3, 12]],
}


@pytest.fixture(autouse=True)
def narrow_discriminators(monkeypatch):
    """An imported model has new ones of 70 million parameters, which only take time here."""
    monkeypatch.setattr(
        "pl_gans.models.hifigan.module.Discriminators", lambda width: Discriminators(min(4, width))
    )


def lively(network):
    """With lengths that are not the directions' own, and that keep the signal from fading."""
    for name, part in network.named_parameters():
        if name.endswith("original0"):
            part.data *= 1 + torch.rand_like(part)
    return network


def authors_state(network):
    names = {"original0": "weight_g", "original1": "weight_v"}
    return {
        key.partition("parametrizations")[0] + names[key[-9:]] if key[-9:] in names else key: part
        for key, part in network.state_dict().items()
    }


def folded_state(network):
    for layer in list(network.modules()):
        if parametrize.is_parametrized(layer):
            parametrize.remove_parametrizations(layer, "weight")
    return network.state_dict()


def saved(config=SMALL, state=authors_state, beside=True):
    """A textbook generator, which is also in the file `g_0`."""
    theirs = lively(plain.Generator(config))
    torch.save({"generator": state(theirs)}, "g_0")
    if beside:
        Path("config.json").write_text(json.dumps(config | {"num_workers": 4}))
    return theirs


def saved_discriminators():
    theirs = lively(plain.discriminators(4))
    torch.save({key: authors_state(group) for key, group in theirs.items()} | {"steps": 1}, "do_0")
    return theirs


def test_the_published_sizes():
    with torch.device("meta"):
        sizes = [size_of(Generator(80, shape)) for shape in VERSIONS.values()]
        judges = Discriminators(32)
    assert sizes == [13_936_130, 928_514, 1_464_322]
    assert (size_of(judges.periods), size_of(judges.scales)) == (41_105_770, 29_618_821)
    judged = Discriminators(1)(torch.zeros(1, 8192))
    assert [maps[-1].numel() for maps in judged] == [102, 102, 105, 105, 110, 128, 65, 33]
    assert sum(map(len, judged)) == 54


def test_steps_equal_the_textbook_loop():
    generator, judges = saved().double(), saved_discriminators().double()
    rates = plain_sgd("generator", "discriminator", rate=1e-3)
    rates = {name: settings | {"weight_decay": 0} for name, settings in rates.items()}
    model = pl_gans.HiFiGANModule(width=16, discriminator_weights="do_0", optimization=rates)
    model.generator.load_state_dict(import_model("g_0").generator.state_dict())
    real = 0.1 * torch.randn(2, 1, 1024).double()
    trainer(2, precision="64-true").fit(model, loader([real[:, 0]]))

    features, full_band = plain.Spectrogram(8000).double(), plain.Spectrogram(None).double()
    for _ in range(2):
        fake = generator(features(real))
        # One power iteration serves both kinds in the discriminators' update.
        plain.judged(judges.train(), real)
        descend(plain.discriminator_loss(judges.eval(), real, fake), judges, rate=1e-3)
        descend(plain.generator_loss(judges.train(), real, fake, full_band), generator, rate=1e-3)
    torch.testing.assert_close(
        model(features(real)), generator(features(real))[:, 0], atol=1e-5, rtol=0
    )
    for ours, theirs in zip(
        model.discriminator(real[:, 0]), plain.judged(judges, real), strict=True
    ):
        torch.testing.assert_close(ours, theirs, atol=1e-5, rtol=1e-4)


@pytest.mark.parametrize("state", [authors_state, folded_state, torch.nn.Module.state_dict])
@pytest.mark.parametrize("config", [SMALL, V3 | {"upsample_initial_channel": 24}], ids=["1", "2"])
def test_each_form_of_the_authors_files_gives_their_sound(config, state):
    theirs, features = saved(config, state), torch.randn(2, 80, 9) - 3
    main(["import", "hifigan", "g_0", "--out", "model"])
    model, sound = pl_gans.load("model"), torch.from_numpy(say(0, 220, 1, 1, 22_050)[:2048])
    torch.testing.assert_close(model.vocode(features), theirs(features)[:, 0], atol=1e-5, rtol=0)
    expected = plain.Spectrogram(8000)(sound[None, None])[0]
    torch.testing.assert_close(model.analyse(sound, 22_050), expected, atol=1e-2, rtol=0)


@pytest.mark.parametrize("normalize", [True, False])
def test_a_folder_of_transformers_gives_its_sound_from_its_own_features(normalize):
    layers = {"upsample_rates": [4] * 4, "upsample_kernel_sizes": [8] * 4}
    theirs, mean, scale = (
        lively(plain.Generator(SMALL | layers)),
        torch.randn(80),
        torch.rand(80) + 1,
    )
    state = {key.replace("ups.", "upsampler."): part for key, part in folded_state(theirs).items()}
    save_file(state | {"mean": mean, "scale": scale}, "model.safetensors")
    config = {"upsample_initial_channel": 16, "normalize_before": normalize}
    Path("config.json").write_text(json.dumps(config))
    model = pl_gans.load(pl_gans.export(import_model("."), "model"))
    features = model.analyse(sound := say(0, 220, 1, 0.128, 16_000), 16_000)
    assert model.sample_rate == 16_000 and features.shape == (80, 2048 // 256 + 1)
    inputs = ((features.T - mean) / scale).T if normalize else features
    torch.testing.assert_close(
        model.vocode(features), theirs(inputs[None])[0, 0], atol=1e-5, rtol=0
    )
    assert model.resynthesise(sound, 16_000).shape == sound.shape


def test_without_a_config_only_a_published_size_is_taken(capsys):
    theirs, features = saved(V3, beside=False), torch.randn(1, 80, 5)
    torch.testing.assert_close(import_model("g_0").vocode(features), theirs(features)[:, 0])
    assert "shapes of V3, so the published settings are assumed" in capsys.readouterr().err
    saved(beside=False)
    with pytest.raises(InputError, match="not exactly V1, V2 or V3"):
        import_model("g_0")
    Path("config_v2.json").write_text(json.dumps(SMALL), "utf-8-sig")
    main(["import", "hifigan", "g_0", "--config", "config_v2.json", "--out", "model"])
    assert size_of(pl_gans.load("model").generator) == size_of(plain.Generator(SMALL))


@pytest.mark.parametrize(
    "changes, message",
    [
        ({"hop_size": 300}, "make 256 samples of each frame, but the features' hop_length is 300"),
        ({"upsample_initial_channel": 4096}, r"conv_pre.weight_g is \(16, 1, 1\) in the file"),
        ({"upsample_kernel_sizes": [16, 16, 4, 5]}, "that rate plus an even number"),
        ({"upsample_rates": "8,8,2,2"}, "rates must list"),
        ({"resblock_dilation_sizes": [[1, 3]] * 3}, "absent by the config"),
        ({"sampling_rate": "22050"}, "sample_rate must be a whole number"),
        ({"fmax": 12_000}, "half the sample_rate"),
    ],
)
def test_a_config_that_does_not_fit_is_refused(changes, message):
    saved()
    Path("config.json").write_text(json.dumps(SMALL | changes))
    with pytest.raises(InputError, match=message):
        import_model("g_0")


def test_other_files_are_refused():
    saved_discriminators()
    torch.save({"weight": torch.ones(2)}, "other")
    Path("cut.safetensors").write_bytes(b"12345")
    files = {"do_0": "discriminator_weights", "other": "no conv_pre", "cut.safetensors": "damaged"}
    for name, message in files.items():
        with pytest.raises(InputError, match=message):
            import_model(name)
    with pytest.raises(InputError, match="no 'mpd' and 'msd'"):
        copy_discriminators(Discriminators(4), "other")
    with pytest.raises(InputError, match="has shape"):
        copy_discriminators(Discriminators(2), "do_0")


def test_an_import_is_fine_tuned_at_its_own_rate_and_a_checkpoint_keeps_its_discriminators(photos):
    saved(SMALL | {"sampling_rate": 16_000})
    theirs = saved_discriminators()["mpd"]["discriminators"][0].conv_post.bias
    main(["import", "hifigan", "g_0", "--out", "model"])
    flags = f"--data.root={FAMILY.root(photos)} --data.batch_size=1 --data.segment_length=512"
    flags += " --trainer.max_steps=1 --trainer.accelerator=cpu --trainer.limit_val_batches=0"
    flags += " --grid=null --trainer.logger=false --model.discriminator_weights=do_0"
    main(["fit", "--finetune=model", *flags.split()])
    model = pl_gans.load("runs/hifigan-1")
    assert model.data_settings["sample_rate"] == 16_000
    assert 0 < (model.discriminator.periods[0].layers[-1].bias - theirs).abs() < 3e-4
    Path("do_0").unlink()
    main(["fit", "--finetune=runs/hifigan-1", *flags.split()])
    assert Path("runs/hifigan-2/last.ckpt").exists()


@pytest.mark.parametrize("version", ["v2", "v3"])
def test_long_features_go_through_in_pieces_without_seams(version, monkeypatch):
    model, lengths = pl_gans.HiFiGANModule(version, 16).double(), []
    features = torch.randn(1, 80, 70, dtype=torch.float64, requires_grad=True)
    whole = model(features)
    (heard,) = torch.autograd.grad(whole[0, 35 * 256 : 36 * 256].sum(), features)
    assert (heard[0].any(0).nonzero() - 35).abs().max() == model.task.reach
    monkeypatch.setattr(vocoder, "PIECE_FRAMES", 16)
    model.generator.entry.register_forward_hook(
        lambda _, given, __: lengths.append(given[0].shape[3])
    )
    torch.testing.assert_close(model.vocode(features), whole.float(), atol=1e-7, rtol=0)
    assert len(lengths) == 5 and max(lengths) <= 16 + 2 * 13


def test_generate_resynthesises_any_length_and_rate(photos):
    model = FAMILY.build(photos)
    record(Path("in/deep/a.flac"), say(0, 110, 0.3, 0.3, 44_100), 44_100)
    record(Path("in/b.wav"), say(0, 110, 0.3)[:7])
    main(["generate", str(pl_gans.export(model, "model")), "--input", "in", "--out", "out"])
    for name in ("deep/a.flac", "b.wav"):
        (source, rate), written = read_audio(f"in/{name}"), Path("out", name).with_suffix(".wav")
        sound, written_rate = read_audio(written)
        assert (len(sound), written_rate) == (len(source), rate) and sound.any()
        assert np.abs(sound - model.resynthesise(source, rate).numpy()).max() < 1e-4


@pytest.mark.slow
def test_onnx_takes_any_number_of_frames():
    theirs = saved(V3 | {"upsample_initial_channel": 16})
    folder = pl_gans.export(import_model("g_0"), "model", onnx=True)
    session = onnxruntime.InferenceSession(folder / "model.onnx")
    for shape in ((1, 80, 1), (3, 80, 41)):
        features = torch.randn(shape)
        (sound,) = session.run(["waveform"], {"features": features.numpy()})
        torch.testing.assert_close(
            torch.from_numpy(sound), theirs(features)[:, 0], atol=1e-5, rtol=0
        )


def test_given_features_replace_the_waveforms_own(photos):
    real, results = 0.1 * torch.randn(2, 256), []
    own = FAMILY.build(photos).log_mel(real)
    for batch in (real, (real, own), (real, own + 1)):
        trainer(1).fit(model := FAMILY.build(photos), loader([batch]))
        results.append(weights(model.generator))
    assert_identical(results[0], results[1])
    assert not torch.equal(results[0]["entry.weight_v"], results[2]["entry.weight_v"])


def test_a_vocoder_trains_on_adain_vcs_fine_features():
    with pytest.raises(InputError, match="hop_length is 300"):
        pl_gans.HiFiGANModule(sample_rate=24_000, features="fine-mel")
    model = pl_gans.HiFiGANModule("v2", 16, 24_000, "fine-mel", {"rates": [5, 5, 4, 3]})
    trainer(1).fit(model, loader([0.1 * torch.randn(2, 1000)]))
    assert model.vocode(torch.zeros(512, 3)).shape == (900,)


def test_mismatches_are_refused_before_the_first_step(photos):
    for data, message in (
        (FAMILY.data(photos, sample_rate=16_000), "sample_rate is 8000, but the data's is 16000"),
        (FAMILIES["maskcyclegan-vc"].data(photos), "needs a WaveformDataModule"),
        (loader([torch.ones(2, 256, dtype=torch.int16)]), "floats in"),
        (loader([(torch.zeros(2, 256), torch.zeros(2, 16, 3))]), r"must be \(2, 16, 2\)"),
    ):
        with pytest.raises(InputError, match=message):
            trainer(1).fit(FAMILY.build(photos), data)
    with pytest.raises(InputError, match="floats of 16 x T"):
        FAMILY.build(photos).vocode(torch.zeros(9, 16))


@pytest.mark.slow
def test_the_held_out_mel_error_falls(photos):
    model = FAMILY.build(photos, width=32, optimization={"generator": {"lr": 5e-3}})
    data = FAMILY.data(photos, segment_length=1024, gain_range=0)
    (before,) = trainer().validate(model, data, verbose=False)
    trainer(60, limit_val_batches=0).fit(model, data)
    (after,) = trainer().validate(model, data, verbose=False)
    assert after["val/mel_error"] < 0.7 * before["val/mel_error"]
