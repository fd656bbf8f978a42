"""Finds which of DM-Font's networks each loss term moves. It also runs as a two-rank program."""

import json
import sys
from contextlib import contextmanager
from pathlib import Path

import pl_gans
from tests.families import FAMILIES
from tests.support import plain_sgd, trainer, weights

DRAWING = {"generator.encoder", "generator.memory", "generator.decoder"}
TABLE = {
    "discriminator/adversarial": {"discriminator"},
    "generator/adversarial": DRAWING,
    "generator/feature": DRAWING,
    "generator/pixel": DRAWING,
    "generator/classification": {"generator.encoder", "classifier"},
    "generator/generated_classification": {"generator.encoder", "generator.decoder"},
}


class OneTerm(pl_gans.DMFontModule):
    """Takes real steps, with every term but `kept` multiplied by 0."""

    kept = ""

    @contextmanager
    def updating(self, *names):
        def keeping(*retain, **terms):
            chosen = {key: term * (f"{names[0]}/{key}" == self.kept) for key, term in terms.items()}
            minimize(*retain, **chosen)

        with super().updating(*names) as minimize:
            yield keeping

    def on_train_epoch_start(self):
        self.before = weights(self)


def moved_by(term, photos, second_pass="live", **options):
    rates = plain_sgd("generator", "classifier", "discriminator", rate=1)
    model = OneTerm(32, 2, second_pass=second_pass, seed=0, optimization=rates)
    model.kept = term
    trainer(1, limit_val_batches=0, **options).fit(model, FAMILIES["dmfont"].data(photos))
    assert all(part.grad is None for part in model.averaged_generator.parameters())
    return {
        ".".join(name.split(".")[: 1 + name.startswith("generator")])
        for name, value in weights(model).items()
        if not name.startswith("averaged") and (value != model.before[name]).any()
    }, model


if __name__ == "__main__":
    found = {}
    for term in TABLE:
        moved, model = moved_by(term, sys.argv[1], devices=2, strategy="ddp")
        found[term] = sorted(moved), sum(part.sum().item() for part in model.parameters())
    Path(f"routing-{model.global_rank}.json").write_text(json.dumps(found))
