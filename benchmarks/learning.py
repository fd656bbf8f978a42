"""What the experiments on learning share: a short fit that is scored at given steps."""

import json
import time

import lightning as L
import torch

from benchmarks.fitting import QUIET, build
from benchmarks.measuring import now
from pl_gans.cli.configuration import has_native_bf16
from pl_gans.metrics import Images

DEVICE = torch.device("cuda" if torch.cuda.is_available() else "cpu")


def clock():
    """Seconds: of this process's one thread on a CPU, so that two runs can share a machine."""
    return now("cuda") if DEVICE.type == "cuda" else time.process_time()


class Marks(L.Callback):
    """Prints `score(module)` as JSON at each of the given steps, with the time spent training."""

    def __init__(self, steps, score):
        self.steps, self.score = steps, score

    def on_train_start(self, trainer, module):
        self.started = clock()

    def on_train_batch_end(self, trainer, module, *_):
        if trainer.global_step in self.steps:
            spent = clock() - self.started
            point = {"step": trainer.global_step, "seconds": round(spent, 1)}
            print(json.dumps(point | self.score(module)), flush=True)
            self.started = clock() - spent


def train(flags, steps, score):
    """Fit what these flags of `pl-gans fit` describe, in its precision and on one thread."""
    torch.set_num_threads(1)
    model, data = build(["--model.seed=0", *flags])
    precision = "bf16-mixed" if has_native_bf16(DEVICE.type, "auto") else "32-true"
    options = {"precision": precision, "limit_val_batches": 0, "devices": 1, **QUIET}
    marks = Marks(steps, score)
    L.Trainer(accelerator=DEVICE.type, max_steps=max(steps), callbacks=[marks], **options).fit(
        model, data
    )
    return model


def held(images):
    return Images(len(images), lambda indices: images[indices])
