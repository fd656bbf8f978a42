import copy
import json
import math
import shutil
import tracemalloc
from pathlib import Path

import librosa
import numpy as np
import pytest
import torch
import torch.nn.functional as F
from hypothesis import given
from hypothesis import strategies as st
from lightning.pytorch.loggers import TensorBoardLogger, WandbLogger
from tensorboard.backend.event_processing.event_accumulator import EventAccumulator

import pl_gans
from pl_gans.callbacks import SampleGrid
from pl_gans.cli import main
from pl_gans.data import read_audio
from pl_gans.errors import InputError
from pl_gans.media.audio import resample
from pl_gans.metrics import mel_cepstral_distortion, waveform_cepstra
from pl_gans.models import registry
from pl_gans.models.adain_vc.networks import ContentEncoder, Decoder, SpeakerEncoder
from pl_gans.models.cyclegan_vc.networks import (
    Discriminator,
    Generator,
    frame_masks,
)
from pl_gans.randomness import seeded
from tests.drawn import VOICES, record, say
from tests.families import FAMILIES
from tests.support import (
    After,
    assert_identical,
    descend,
    loader,
    plain_sgd,
    size_of,
    trainer,
    weights,
)

PRESETS = ("cyclegan-vc2", "maskcyclegan-vc", "adain-vc")


@pytest.fixture(scope="module")
def models(photos, tmp_path_factory):
    found = {preset: FAMILIES[preset].build(photos) for preset in PRESETS}
    for preset, model in found.items():
        data = FAMILIES[preset].data(photos, cache_dir=tmp_path_factory.mktemp("cache"))
        trainer(1).fit(model, data)
    return found


def prepared(preset, photos, **options):
    model = FAMILIES[preset].build(photos, **options)
    model.learn_from(FAMILIES[preset].data(photos).facts)
    return model.double(), copy.deepcopy(model)


def test_the_published_sizes():
    with torch.device("meta"):
        assert size_of(Generator(80, 128, 6, True)) == 24_537_729
        assert size_of(Generator(36, 128, 6, False)) == 23_068_289
        assert size_of(Discriminator(128)) == 11_448_833
        sizes = [size_of(part(512, 128)) for part in (SpeakerEncoder, ContentEncoder, Decoder)]
    assert sizes == [3_756_288, 3_574_656, 1_709_568]
    assert Discriminator(1)(torch.randn(2, 80, 64)).shape == (2, 1, 10, 8)


def test_cycle_steps_equal_a_hand_written_loop(photos):
    rates = plain_sgd("generator", "discriminator", rate=0.002)
    model, twin = prepared("maskcyclegan-vc", photos, identity_steps=1, optimization=rates)
    batch = {key: torch.randn(2, 16, 24).double() - 2 for key in "ab"}
    trainer(2, precision="64-true").fit(model, loader([batch]))

    a, b = (
        (batch[key] - torch.tensor(part["mean"])[:, None])
        / torch.tensor(part["deviation"])[:, None]
        for key, part in zip("ab", twin.facts["statistics"])
    )
    (to_a, to_b), judges = twin.generator.values(), twin.discriminator.values()
    for step in range(2):
        with seeded(twin.seed, "step", step, 0):
            mask_a, mask_b = frame_masks(a, 8), frame_masks(b, 8)
        fake_b, fake_a = to_b(a, mask_a), to_a(b, mask_b)
        fakes = [fake_a, fake_b, to_a(fake_b), to_b(fake_a)]
        loss = sum((1 - judge(fake)).square().mean() for judge, fake in zip(judges, fakes))
        loss += 10 * (F.l1_loss(fakes[2], a) + F.l1_loss(fakes[3], b))
        if step == 0:
            loss += 5 * (F.l1_loss(to_a(a), a) + F.l1_loss(to_b(b), b))
        descend(loss, twin.generator, rate=0.002)
        loss = sum(
            (1 - judge(real)).square().mean() + judge(fake.detach()).square().mean()
            for judge, real, fake in zip(judges, [a, b, a, b], fakes)
        )
        descend(loss / 4, twin.discriminator, rate=0.002)
    for name in ("generator", "discriminator"):
        expected, actual = (weights(getattr(each, name)) for each in (twin, model))
        torch.testing.assert_close(actual, expected, atol=1e-5, rtol=1e-4)


def test_identity_passes_end_and_each_rate_falls_from_its_own_base(photos):
    family, passes, seen = FAMILIES["maskcyclegan-vc"], [], []
    model = family.build(photos, identity_steps=2)
    model.learn_from(family.data(photos).facts)
    model.generator["b"].register_forward_hook(lambda *_: passes.append(1))
    trainer(4, callbacks=[After(lambda *_: seen.append(len(passes)))]).fit(
        model, family.data(photos)
    )
    assert seen == [3, 6, 8, 10]
    for step, share in ((199_999, 1), (300_000, 0.5), (400_000, 0)):
        model.optimizer_set.follow_schedules(step, 0, 400_000)
        rates = [
            item.optimizer.param_groups[0]["lr"] for item in model.optimizer_set.updaters.values()
        ]
        assert rates == pytest.approx([2e-4 * share, 1e-4 * share])


@given(st.integers(1, 12), st.integers(0, 20))
def test_a_mask_hides_one_run_of_any_allowed_length_at_any_place(frames, longest):
    hidden = 1 - frame_masks(torch.zeros(2000, 1, frames), longest)[:, 0]
    assert hidden.sum(1).unique().tolist() == list(range(min(frames, longest) + 1))
    assert (F.pad(hidden, (1, 0)).diff() == 1).sum(1).max() <= 1
    assert hidden.any(0).all() == (longest > 0)


def test_adain_steps_equal_a_hand_written_loop(photos):
    model, twin = prepared("adain-vc", photos)
    batch = {"speech": torch.randn(2, 16, 24).double() - 2}
    trainer(3, precision="64-true").fit(model, loader([batch]))
    speaker, content, decoder = twin.generator.values()
    adam = torch.optim.Adam(twin.generator.parameters(), 5e-4, weight_decay=1e-4, amsgrad=True)
    real = twin.standardizer(batch["speech"])
    for step in range(3):
        mean, log_variance = content(real)
        posterior = torch.distributions.Normal(mean, log_variance.exp().sqrt())
        with seeded(twin.seed, "step", step, 0):
            code = mean + posterior.scale * torch.randn_like(mean)
        divergence = torch.distributions.kl_divergence(posterior, torch.distributions.Normal(0, 1))
        loss = 10 * F.l1_loss(decoder(code, speaker(real)), real)
        (loss + (step + 1) / 5 * divergence.mean()).backward()
        torch.nn.utils.clip_grad_norm_(twin.generator.parameters(), 5)
        adam.step()
        adam.zero_grad()
    torch.testing.assert_close(weights(model), weights(twin), atol=1e-5, rtol=1e-4)


@pytest.mark.parametrize("preset", PRESETS)
@pytest.mark.parametrize("length, rate", [(1, 8000), (30, 48_000), (3001, 11_025), (9000, 44_100)])
def test_convert_keeps_any_length_and_silence(models, preset, length, rate):
    options = {"references": (say(0, 220, 1.0, 0.01), 8000)} if preset == "adain-vc" else {}
    stereo = torch.from_numpy(say(1, 110, 0.3, 1, rate)[:length]).expand(min(2, length), -1)
    result = models[preset].convert(stereo, rate, **options)
    assert result.shape == (length,) and result.abs().max() <= 1 and result.any() == (length > 1)
    assert not models[preset].convert(0 * stereo, rate, **options).any()


def test_statistics_and_pitch_move_from_the_source_to_the_target(models):
    model = copy.deepcopy(models["cyclegan-vc2"])
    model.averaged_generator.update({key: torch.nn.PReLU(init=1) for key in "ab"})  # Identities.
    means = [torch.tensor(part["mean"])[None, :, None] for part in model.facts["statistics"]]
    torch.testing.assert_close(model(means[0]), means[1])
    torch.testing.assert_close(model(means[1], to="deep"), means[0])
    deep, high = model.facts["statistics"]
    sound = model.convert(say(0, math.exp(deep["pitch"][0]), 0.3), 8000).numpy()
    pitch = model.front_end.analyse(resample(sound, 8000, 16_000)).pitch
    assert np.median(pitch) == pytest.approx(math.exp(high["pitch"][0]), rel=0.1)


def test_ten_minutes_go_through_a_vocoder_in_bounded_pieces(models):
    waveform, frames = np.tile(say(0, 110, 0.3), 1000), []

    def vocoder(features):
        frames.append(features.shape[1])
        return torch.full((1, 1, 128 * features.shape[1]), 0.25)

    tracemalloc.start()
    result = models["maskcyclegan-vc"].convert(waveform, 8000, vocoder=vocoder)
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert len(result) == 4_800_000 and result.median() == 0.25 and result.min() > 0
    assert max(frames) <= 20 * 8000 / 128 and peak < 2 * waveform.nbytes


def test_references_are_averaged_however_they_are_given(models, photos):
    model, folder = models["adain-vc"], photos.with_name("voices") / "high"
    each = [model.embed(read_audio(path)) for path in sorted(folder.iterdir())]
    torch.testing.assert_close(model.embed(folder), torch.stack(each).mean(0))
    torch.testing.assert_close(model.embed([folder / "0.wav", folder / "1.wav"]), sum(each[:2]) / 2)
    with pytest.raises(InputError, match="is silent"):
        model.embed((np.zeros(800), 8000))


@pytest.mark.parametrize("preset", PRESETS[1:])
def test_the_command_converts_files(models, photos, preset):
    voices, model = photos.with_name("voices"), pl_gans.export(models[preset], "model")
    references = [str(voices / "high")] * (preset == "adain-vc")
    record(Path("in/speech.FLAC"), say(0, 110, 0.3, rate=16_000), 16_000)
    flags = ["--references", *references] if references else []
    main(["generate", str(model), "--input", "in", "--out", "out", *flags])
    written, rate = read_audio("out/speech.wav")
    expected = models[preset].convert("in/speech.FLAC", None, *references)
    assert rate == 16_000 and np.abs(written - expected.numpy()).max() < 1e-4


@pytest.fixture(scope="module")
def vocoder(photos):
    """Of the framing of the tiny "mel" models, but in natural logarithms and up to 3 kHz."""
    family = FAMILIES["hifigan"]
    return family.build(photos, features=family.options["features"] | {"fmax": 3000})


def test_a_trained_vocoder_hears_the_models_features_in_its_own_terms(models, vocoder):
    model, sound = models["maskcyclegan-vc"], say(0, 110, 0.3)
    given, wanted = (librosa.mel_frequencies(18, fmax=top)[1:-1] for top in (4000, 3000))

    def by_hand(features):
        frames = [np.interp(wanted, given, frame) for frame in features.T.numpy()]
        return vocoder(math.log(10) * torch.tensor(np.stack(frames, 1)).float()[None])

    result = model.convert(sound, 8000, vocoder=vocoder)
    torch.testing.assert_close(result, model.convert(sound, 8000, vocoder=by_hand))


@pytest.mark.parametrize("preset", ["maskcyclegan-vc", "adain-vc-mel"])
def test_the_command_converts_through_a_vocoder(photos, vocoder, preset):
    model, _ = prepared(preset, photos)
    references = [str(photos.with_name("voices") / "high")] * (preset == "adain-vc-mel")
    record(Path("speech.wav"), say(0, 110, 0.3))
    pl_gans.export(model.float(), "model")
    pl_gans.export(vocoder, "vocoder")
    flags = ["--references", *references] if references else []
    main(["generate", "--vocoder", "vocoder", "model", "--input", "speech.wav", *flags])
    expected = model.convert("speech.wav", None, *references, vocoder=vocoder)
    assert np.abs(read_audio("samples/speech.wav")[0] - expected.numpy()).max() < 1e-4


def test_the_mel_preset_of_adain_vc_fits_the_released_vocoders():
    options = registry.read_preset("adain-vc-mel")["data"]["init_args"]
    front_end = pl_gans.SpeechDataModule(".", **options).front_end
    bridged = pl_gans.HiFiGANModule(width=16, discriminator_width=1).task.bridged(
        front_end.settings
    )
    assert bridged(front_end.analyse(say(0, 110, 0.3)[:1024]).features).shape == (1024,)


def test_a_vocoder_that_does_not_fit_is_refused_before_anything_is_written(models, vocoder, capsys):
    record(Path("speech.wav"), say(0, 110, 0.3))
    released = pl_gans.HiFiGANModule(width=16, discriminator_width=1)
    for preset, other, message in (
        ("maskcyclegan-vc", released, r"sample_rate \(model: 8000, vocoder: 22050\).*bins"),
        ("maskcyclegan-vc", models["adain-vc"], "which this adain-vc model does not"),
        ("maskcyclegan-vc", "runs/hifigan-1", "pl_gans.load"),
        ("cyclegan-vc2", vocoder, "this model has WORLD's"),
    ):
        with pytest.raises(InputError, match=message):
            models[preset].convert("speech.wav", vocoder=other)
    pl_gans.export(models["adain-vc"], "model")
    pl_gans.export(vocoder, "vocoder")
    flags = ["--input=speech.wav", "--references=speech.wav", "--vocoder=vocoder"]
    with pytest.raises(SystemExit):
        main(["generate", "model", *flags])
    assert "emphasis (model: 0.97, vocoder: 0.0)" in capsys.readouterr().err
    assert not Path("samples").exists()


def test_validation_outside_a_fit_scores_the_sound_of_the_chosen_vocoder(
    models, photos, vocoder, capsys
):
    family, model = FAMILIES["maskcyclegan-vc"], copy.deepcopy(models["maskcyclegan-vc"])
    data = family.data(photos, parallel=True)
    pl_gans.export(model, "model")
    pl_gans.export(vocoder, "vocoder")
    (plain,) = trainer().validate(model, data, verbose=False)
    capsys.readouterr()
    flags = [f"--data.root={data.folder}", "--data.parallel=true", "--vocoder=vocoder"]
    main(["validate", "model", *flags])
    vocoded = json.loads(capsys.readouterr().out)
    for scores, chosen in ((plain, None), (vocoded, vocoder)):
        distances = [
            mel_cepstral_distortion(
                waveform_cepstra(
                    model.convert(item["file"], None, item["target"], chosen).numpy(), 8000
                ),
                waveform_cepstra(*read_audio(data.folder / item["target"] / item["file"].name)),
            )
            for item in data.first_batch("val", 9)["conversions"]
        ]
        assert scores["val/waveform/mcd"] == pytest.approx(np.mean(distances), rel=1e-3)
    assert plain["val/mcd"] == pytest.approx(vocoded["val/mcd"])

    keys, run = model.state_dict().keys(), trainer(1)
    model.use_vocoder(vocoder)
    run.fit(model, data)
    assert model.state_dict().keys() == keys
    assert "val/mcd" in run.callback_metrics and "val/waveform/mcd" not in run.callback_metrics


def test_mismatches_are_refused_before_the_first_step(photos, models):
    for name in "xyz":
        record(Path(f"three/{name}/0.wav"), say(0, 110, 0.3))
    for folder in ("train/x", "train/y", "val/x"):
        record(Path("split", folder, "0.wav"), say(0, 110, 0.3))
    cycle, adain = FAMILIES["maskcyclegan-vc"], FAMILIES["adain-vc"]
    for family, data, message in (
        (cycle, pl_gans.SpeechDataModule("three"), "`speakers`, from: x, y, z"),
        (cycle, pl_gans.SpeechDataModule("split"), "must have x and y, not x"),
        (cycle, cycle.data(photos, bins=18), "multiples of 4"),
        (cycle, pl_gans.ImageFolderDataModule(photos), "needs a SpeechDataModule"),
        (adain, FAMILIES["cyclegan-vc2"].data(photos), "needs mel features"),
    ):
        with pytest.raises(InputError, match=message):
            trainer(1).fit(family.build(photos), data)
    with pytest.raises(InputError, match="one of 'deep', 'high', not 'x'"):
        models["maskcyclegan-vc"].convert(say(0, 110, 0.3), 8000, to="x")
    with pytest.raises(InputError, match="floats in"):
        models["maskcyclegan-vc"].convert(np.ones(800, np.int16), 8000)


def test_sounds_reach_the_disk_and_the_loggers(photos):
    family, board = FAMILIES["maskcyclegan-vc"], TensorBoardLogger("board")
    model, online = family.build(photos), WandbLogger(offline=True, save_dir=".")
    trainer(1, logger=[board, online], callbacks=[SampleGrid()]).fit(model, family.data(photos))
    online.experiment.finish()
    source, converted = (
        read_audio(f"runs/cyclegan-vc-1/samples/step-0000001-0-{name}.wav")[0]
        for name in ("source", "converted")
    )
    assert source.shape == converted.shape and converted.any()
    assert len(EventAccumulator(board.log_dir).Reload().Tags()["audio"]) == 4
    assert list(Path("wandb").rglob("*.wav"))


def test_a_loaded_adain_trains_on_other_speakers_with_its_own_statistics(models, photos):
    model, family = copy.deepcopy(models["adain-vc"]), FAMILIES["adain-vc"]
    trainer(1).fit(model, family.data(photos, speakers=["high"]))
    assert_identical(model.standardizer.mean, models["adain-vc"].standardizer.mean)


@pytest.mark.parametrize("preset", PRESETS[1:])
def test_a_run_resumes_with_its_own_statistics_after_a_recording_is_added(photos, preset):
    family = FAMILIES[preset]
    shutil.copytree(family.root(photos), "voices")
    first, run = family.build(photos), trainer(2, enable_checkpointing=True)
    run.fit(first, family.data("photos"))
    for name in ("new", "newer"):
        record(Path(f"voices/deep/{name}.wav"), say(20, 150, 0.8))
    second, later = family.build(photos), trainer(4)
    with pytest.warns(UserWarning, match="no longer an exact continuation"):
        later.fit(second, family.data("photos"), ckpt_path=run.checkpoint_callback.last_model_path)
    assert later.global_step == 4 and second.facts == first.facts


@pytest.mark.slow
@pytest.mark.parametrize("preset, steps", [("maskcyclegan-vc", 150), ("adain-vc", 200)])
def test_it_learns_to_say_new_sentences_in_the_other_voice(preset, steps):
    for speaker, voice in VOICES.items():
        for sentence in range(20):
            record(Path(f"set/{speaker}/{sentence}.wav"), say(sentence, *voice))
    fast = {"generator": {"lr": 3e-3}}
    options = {"width": 32, "kl_steps": 1000} if preset == "adain-vc" else {"width": 4}
    model = FAMILIES[preset].build(Path(), optimization=fast, **options)
    data = pl_gans.SpeechDataModule("set", 4, 32, sample_rate=8000, bins=16, parallel=True)
    trainer(steps, limit_val_batches=0).fit(model, data)
    (scores,) = trainer().validate(model, data, verbose=False)
    assert scores["val/mcd"] < 0.7 * scores["val/mcd_unconverted"]
