"""What the experiments on learning share: a short fit that is scored along the way."""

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
    """Prints `score(module)` as JSON at each mark, and stops the fit at the last.

    The marks count in `unit`: "step", or "seconds" spent training.
    """

    def __init__(self, marks, unit, score):
        self.marks, self.unit, self.score = sorted(marks), unit, score

    def on_train_start(self, trainer, module):
        self.started = clock()

    def on_train_batch_end(self, trainer, module, *_):
        if self.unit == "step" and trainer.global_step not in self.marks:
            return  # Reading the clock would wait for a GPU.
        spent = clock() - self.started
        point = {"step": trainer.global_step, "seconds": round(spent, 1)}
        if self.marks and point[self.unit] >= self.marks[0]:
            print(json.dumps({"mark": self.marks.pop(0)} | point | self.score(module)), flush=True)
            trainer.should_stop = not self.marks
            self.started = clock() - spent


def train(flags, marks, score, unit="step"):
    """Fit what these flags of `pl-gans fit` describe, in its precision and on one thread."""
    torch.set_num_threads(1)
    model, data = build(["--model.seed=0", *flags])
    precision = "bf16-mixed" if has_native_bf16(DEVICE.type, "auto") else "32-true"
    options = {"precision": precision, "limit_val_batches": 0, "devices": 1, **QUIET}
    options["max_steps"] = max(marks) if unit == "step" else 10**6
    scoring = Marks(marks, unit, score)
    L.Trainer(accelerator=DEVICE.type, callbacks=[scoring], **options).fit(model, data)
    return model


def held(images):
    return Images(len(images), lambda indices: images[indices])
