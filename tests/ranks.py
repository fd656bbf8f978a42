"""Programs that `test_distributed.py` and `test_interruptions.py` start in their own processes."""

import os
import sys
import warnings
from pathlib import Path

import lightning as L
import torch
import torch.distributed

import pl_gans
from pl_gans.callbacks import FID, SampleGrid
from pl_gans.data import draw_flowers
from tests.families import FAMILIES
from tests.support import (
    After,
    PixelFeatures,
    ToyGAN,
    fastgan,
    folder,
    loader,
    stop_at,
    toy_batches,
    trainer,
    weights,
)


class Witness(L.Callback):
    """Saves what each rank drew, saw, sent and wrote, to `<name>-<rank>.pt`."""

    def __init__(self, name):
        self.name = name
        self.seen = {"latents": [], "images": [], "sent": [], "writes": [], "collectives": []}

    def on_train_start(self, run, model):
        def audit(event, arguments):
            writing = event == "open" and arguments[2] & (os.O_WRONLY | os.O_RDWR)
            if (writing or event == "os.mkdir") and "runs" in str(arguments[0]):
                self.seen["writes"].append(str(arguments[0]))

        def all_reduce(tensor, *arguments, **options):
            self.seen["sent"].append(tensor.numel())
            return self.all_reduce(tensor, *arguments, **options)

        def forbid(state, bucket):
            raise AssertionError("DDP's own reducer must send nothing.")

        sys.addaudithook(audit)
        self.all_reduce, torch.distributed.all_reduce = torch.distributed.all_reduce, all_reduce
        run.strategy.model.register_comm_hook(None, forbid)
        self.hook = isinstance(model, pl_gans.FastGANModule) and (
            model.generator.register_forward_pre_hook(
                lambda _, inputs: self.seen["latents"].append(inputs[0])
            )
        )

    def on_train_batch_start(self, run, *_):
        # The process group numbers every collective, whoever has asked for it.
        group = torch.distributed.group.WORLD
        self.seen["collectives"].append(group._get_sequence_number_for_group())

    def on_train_batch_end(self, run, model, outputs, batch, index):
        self.seen["images"].append(next(filter(torch.is_tensor, batch.values())))

    def on_fit_end(self, run, model):
        torch.distributed.all_reduce = self.all_reduce
        if self.hook:
            self.hook.remove()
        facts = {
            "weights": weights(model),
            "state": model.state_dict(),
            "step": run.global_step,
            "metrics": dict(run.callback_metrics),
            "last": getattr(run.checkpoint_callback, "last_model_path", None),
        }
        torch.save(self.seen | facts, f"{self.name}-{run.global_rank}.pt")


def two_ranks(steps, name, strategy="ddp", callbacks=(), nodes=1, **options):
    callbacks = [Witness(name), *callbacks]
    return trainer(
        steps,
        devices=2 // nodes,
        num_nodes=nodes,
        strategy=strategy,
        callbacks=callbacks,
        **options,
    )


def launch(photos, strategy, nodes="1"):
    """Unseeded, so each rank starts with other weights and another seed."""
    model = fastgan(
        seed=None, penalty="wgan-gp", optimization={"generator": {"gradient_noise": 0.1}}
    )
    run = two_ranks(3, "launch", strategy, [SampleGrid(2)], int(nodes), enable_checkpointing=True)
    run.fit(model, folder(photos))
    if run.is_global_zero:
        torch.save(model.sample(2, seed=0), "parent.pt")


def synchronised(photos):
    run = two_ranks(
        4, "synchronised", callbacks=[SampleGrid(2)], accelerator="cuda", sync_batchnorm=True
    )
    run.fit(fastgan(), folder(photos))


def resume(photos, *names):
    for name in names:
        resume_preset(photos, name)


def resume_preset(photos, name):
    family = FAMILIES[name]
    halved = {"epoch_length": 6} if "batches" in family.lacks else {"batch_size": 2}

    def fit(steps, label, start=None, busy=False):
        watchers = [SampleGrid(2), FID(PixelFeatures(), every_n_steps=2, count=20, batch_size=3)]
        watchers = watchers[:1] if "fid" in family.lacks else watchers
        run = two_ranks(
            8,
            f"{name}-{label}",
            callbacks=[stop_at(steps), *(watchers if busy else [])],
            enable_checkpointing=True,
        )
        run.fit(
            family.build(photos), family.data(photos, **halved, num_workers=busy), ckpt_path=start
        )
        return run.checkpoint_callback.last_model_path

    fit(8, "straight")
    fit(8, "boundary", fit(3, "first"))
    fit(8, "middle", fit(4, "first", busy=True), busy=True)


def learned(photos):
    family = FAMILIES["stargan"]
    model = family.build(photos)
    trainer(2, devices=2, strategy="ddp_notebook", enable_checkpointing=True).fit(
        model, family.data(photos)
    )
    print(model.labels, torch.equal(family.use(model), family.use(pl_gans.load("runs/stargan-1"))))


def mechanics():
    rank = int(os.environ.get("LOCAL_RANK", 0))
    halves = [
        {key: value.chunk(2)[rank] for key, value in batch.items()} for batch in toy_batches(6)
    ]
    options = {"use_distributed_sampler": False}
    two_ranks(6, "halves", **options).fit(ToyGAN(seed=0, penalty=True), loader(halves))

    halves[2]["real"] = halves[2]["real"] * (torch.nan if rank else 1)
    two_ranks(6, "spoiled", **options).fit(ToyGAN(seed=0), loader(halves))

    two_ranks(15, "counted", enable_checkpointing=True, **options).fit(
        ToyGAN(seed=0), loader(toy_batches(15))
    )

    for count in (1, 3, 5):
        root = draw_flowers(f"set-{count}", count) if rank == 0 else f"set-{count}"
        run = two_ranks(-1, f"set-{count}", max_epochs=2)
        model, data = fastgan(), folder(root)
        run.fit(model, data)
        with warnings.catch_warnings(action="ignore"):
            run.validate(model, data, verbose=False)


class Announce(L.Callback):
    """Leaves each rank's process id in `pid-<rank>` once training is under way."""

    def on_train_batch_end(self, run, *_):
        if run.global_step == 2:
            Path(f"draft-{run.global_rank}").write_text(str(os.getpid()))
            Path(f"draft-{run.global_rank}").rename(f"pid-{run.global_rank}")


def endless(photos, strategy, devices):
    run = trainer(
        10**6,
        strategy=strategy,
        devices=int(devices),
        enable_checkpointing=True,
        callbacks=[Announce()],
    )
    run.fit(fastgan(), folder(photos))


def failing(photos, strategy):
    callbacks = [After(lambda run, _: 1 / (run.global_step != 3 or run.global_rank))]
    run = trainer(9, strategy=strategy, devices=2, enable_checkpointing=True, callbacks=callbacks)
    run.fit(fastgan(), folder(photos))


def with_workers():
    images = torch.utils.data.DataLoader(torch.rand(4000, 3, 32, 32), 4, num_workers=2)
    trainer(10**6, enable_checkpointing=True, callbacks=[Announce()]).fit(fastgan(), images)


if __name__ == "__main__":
    globals()[sys.argv[1]](*sys.argv[2:])
