"""Each sample is judged a copy or not, whatever flips and crops training made."""

import csv
import json
from pathlib import Path

import pytest
import timm
import torch
from safetensors.torch import save_file

from pl_gans.cli import main
from pl_gans.data import draw_flowers, read_image
from pl_gans.media.writing import write_image
from pl_gans.metrics import Images
from pl_gans.metrics.copies import CopyFinder


def images_of(tensor):
    return Images(len(tensor), lambda indices: tensor[indices])


def flowers(side):
    return torch.stack(
        [read_image(path) for path in sorted(draw_flowers("all", 45, side).iterdir())]
    )


@pytest.mark.parametrize(("stored", "side"), [(32, 32), (64, 64), (40, 32), (143, 128)])
def test_mirrored_cropped_and_noisy_copies_are_found_and_others_are_not(stored, side):
    real, others = flowers(stored).split(30)
    room = stored - side
    fake = others[:, :, :side, :side].clone()
    fake[2] = real[7, :, room:, room // 3 :][:, :, :side]
    fake[5] = real[11, :, room // 2 :, :side][:, :side].flip(2)
    fake[9] = (real[20, :, :side, room:] + 4 * torch.randn(3, side, side)).clamp(0, 255)
    finder = CopyFinder(images_of(real), (side, side))
    found = finder.find(images_of(fake), finder.thumbnails(fake))
    assert found.is_copy.nonzero()[:, 0].tolist() == [2, 5, 9]
    assert found.nearest[found.is_copy].tolist() == [7, 11, 20] and found.distances[2] == 0


def test_the_command_counts_copies_and_lists_the_closest_first(capsys):
    real, fake = flowers(32).split(30)
    fake[[3, 8, 14]] = torch.stack([real[0], real[1].flip(2), real[2]])
    for folder, images in (("real", real), ("fake", fake)):
        for index, image in enumerate(images):
            write_image(image, Path(folder, f"={index}.png"))
    save_file(timm.create_model("test_resnet").state_dict(), "net.safetensors")
    with pytest.warns(UserWarning, match="3 of the samples are copies"):
        main(
            [
                "evaluate",
                "fake",
                "real",
                "--extractor=test_resnet",
                "--weights=net.safetensors",
                "--copies=copies.csv",
            ]
        )
    assert json.loads(capsys.readouterr().out)["copies"] == 3
    rows = list(csv.DictReader(Path("copies.csv").read_text().splitlines()))
    assert {(row["sample"], row["nearest"]) for row in rows[:3]} == {
        (f"./={a}.png", f"./={b}.png") for a, b in ((3, 0), (8, 1), (14, 2))
    }
    distances = [float(row["distance"]) for row in rows]
    assert distances == sorted(distances) and len(rows) == 15
