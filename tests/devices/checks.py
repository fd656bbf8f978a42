"""What `test_simulated.py` runs on the simulated device, in a process of its own."""

import json
import os
import sys
import traceback
import warnings
from unittest import mock

import torch
from torch.utils.data import DataLoader

import pl_gans
from pl_gans.callbacks import FID, SampleGrid
from pl_gans.randomness import seeded
from pl_gans.transforms import SecondOrderDegradation
from tests.devices import backend
from tests.devices.hazards import UNREPEATABLE
from tests.devices.tensors import NAME, recording
from tests.drawn import pictures
from tests.families import FAMILIES
from tests.support import PixelFeatures, assert_identical, fastgan, folder, saved_state, stop_at


def recorded_steps(model):
    """A list that gets a record of each step of the model."""
    steps, step = [], model.training_step

    def recorded(*arguments):
        with recording() as record:
            step(*arguments)
        steps.append(record)

    model.training_step = recorded
    return steps


def whole_life(photos, preset):
    """Steps, saves, resumes, previews, scores, infers and exports."""
    family = FAMILIES[preset]

    def fit(stop=0, resume=None):
        scores = [] if "fid" in family.lacks else [FID(PixelFeatures(), count=4)]
        watchers = [stop_at(stop), *([SampleGrid(count=2), *scores] if resume else [])]
        run = backend.trainer(
            5,
            enable_checkpointing=True,
            callbacks=watchers,
            num_sanity_val_steps=0,
            limit_val_batches=1 if resume else 0,
        )
        steps = recorded_steps(model := family.build(photos))
        run.fit(model, family.data(photos), ckpt_path=resume)
        return model, steps, run.checkpoint_callback.last_model_path

    with recording() as everything:
        _, steps, straight = fit()
        model, _, resumed = fit(resume=fit(stop=3)[2])
        assert_identical(saved_state(resumed), saved_state(straight))
        helpers = (part for network in model.pretrained.values() for part in network.parameters())
        assert {part.device.type for part in (*model.parameters(), *helpers)} == {"cpu"}

        assert backend.trainer(limit_test_batches=1).test(
            model, family.data(photos), verbose=False
        )[0]
        result = family.use(model.to(NAME))
        exported = family.use(pl_gans.load(pl_gans.export(model, "exported")))
    assert result.device.type == "cpu"
    assert (result.float() - exported).abs().max() <= (1 if result.dtype == torch.uint8 else 2e-2)
    # The first step checks its batch, and the last is logged. SinGAN's fourth begins a level.
    steady = steps[1:3]
    return {
        "operations": max(step.operations.total() for step in steady),
        # `upload` blocks on every device but CUDA, because MPS would read a freed temporary.
        "waits": sorted(
            {
                wait
                for step in steady
                for wait in step.waits
                if not wait.startswith("upload at transforms/values.py")
            }
        ),
        "hazards": sorted(item for item in everything.hazards if UNREPEATABLE not in item),
        "unrepeatable": sorted(
            {item.split()[0] for step in steps for item in step.hazards if UNREPEATABLE in item}
        ),
    }


def mixed_precision(photos, preset, precision):
    """The networks that have moved and stayed finite under CUDA's casting rules."""
    family, before = FAMILIES[preset], {}
    model, run = family.build(photos), backend.trainer(2, precision, limit_val_batches=0)
    if precision == "16-mixed":  # Where the loss scale would settle, many steps later.
        run.precision_plugin.scaler = torch.amp.GradScaler(NAME, init_scale=4)
    model.on_train_epoch_start = lambda: before.update(
        {name: part.detach().cpu().clone() for name, part in model.named_parameters()}
    )
    run.fit(model, family.data(photos))
    assert all(part.isfinite().all() for part in model.parameters())
    return sorted(
        {
            name.split(".")[0]
            for name, part in model.named_parameters()
            if (part != before[name]).any()
        }
    )


def large_fastgan(photos):
    steps = recorded_steps(model := pl_gans.FastGANModule(256, width=4))
    backend.trainer(3).fit(model, DataLoader(torch.rand(6, 3, 256, 256) * 2 - 1, batch_size=2))
    return dict(steps[1].operations)


def inference(photos):
    model = fastgan(image_size=(32, 48))
    with recording() as training:
        backend.trainer(1).fit(model, folder(photos, image_size=(32, 48)))
    model.to(NAME).sample(1, 0)
    sizes = []
    model.averaged_generator.register_forward_pre_hook(lambda _, given: sizes.append(len(given[0])))
    with recording() as sampling:
        model.sample(1, 0)
    large = fastgan(image_size=1024, width=1)
    for ema in large.optimizer_set.emas:
        ema.stale = False
    with recording() as projecting:
        large.to(NAME).task.latents = lambda count, seed, start=0: torch.randn(min(count, 1), 8)
        large.project(torch.zeros(1, 3, 1024, 1024, dtype=torch.uint8), steps=1)
    return {
        "batches": sizes,
        "downloads": sum(count for wait, count in sampling.waits.items() if "download" in wait),
        "hazards": [
            *training.hazards,
            *(item for item in projecting.hazards if UNREPEATABLE not in item),
        ],
    }


def damaged_batches(photos):
    """The waits and hazards of a degradation, and its difference from the CPU's without noise."""
    family, records = FAMILIES["real-esrgan"], []
    data = family.data(photos)
    augment = data.augment

    def recorded(batch):
        with recording() as record:
            records.append(record)
            return augment(batch)

    data.augment = recorded
    model = family.build(photos, pretraining_steps=12)
    backend.trainer(12, limit_val_batches=0).fit(model, data)
    faults = {item for record in records for item in (*record.waits, *record.hazards)}

    degrade, differences = SecondOrderDegradation(2), []
    silence = {"randn_like": torch.zeros_like, "poisson": torch.clone}
    images = pictures(2, 45, 64)
    for seed in range(6):
        results = []
        for device in (NAME, "cpu"):
            # The CPU's noise would shift the later settings, which come from the same generator.
            with seeded(seed, "test"), mock.patch.multiple(torch, **silence):
                results.append(degrade(images.to(device)).cpu().float())
        differences.append(float((results[0] - results[1]).abs().mean()))
    return {
        "faults": sorted(item for item in faults if "upload at" not in item),
        "difference": max(differences),
    }


def planted(photos, fault):
    class Faulty(pl_gans.DCGANModule):
        def extra_losses(self, optimizer, batch, outputs):
            fake = outputs["fake"]
            faults = {
                "mixing": lambda: fake * torch.ones(32),
                "reading": lambda: fake * fake.max().item(),
                "pooling": lambda: torch.nn.functional.adaptive_avg_pool2d(fake, 5),
            }
            return {fault: faults[fault]().mean()}

    steps = recorded_steps(model := Faulty(32, width=2))
    backend.trainer(3).fit(model, folder(photos))
    return [*steps[1].waits, *steps[1].hazards]


def serve():
    """Answers one JSON request a line, since importing torch anew for each would take longer."""
    answers, sys.stdout = sys.stdout, sys.stderr
    warnings.simplefilter("ignore")
    backend.install()
    for line in sys.stdin:
        place, name, arguments = json.loads(line)
        os.chdir(place)
        os.environ["PL_GANS_CACHE"] = os.path.join(place, "cache")
        try:
            answer = {"result": globals()[name](*arguments)}
        except Exception:
            answer = {"error": traceback.format_exc()}
        print(json.dumps(answer), file=answers, flush=True)


if __name__ == "__main__":
    serve()
