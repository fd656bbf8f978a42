"""`read_image` on files as people really save them."""

import io
import struct
import zlib
from pathlib import Path

import numpy as np
import png
import pytest
from hypothesis import HealthCheck, given, settings
from hypothesis import strategies as st
from PIL import Image, ImageCms

from pl_gans.data import read_image
from pl_gans.errors import InputError

BLOCKS = np.array(
    [[[250, 10, 10], [10, 250, 10], [10, 10, 250]], [[250, 250, 10], [20, 20, 20], [128, 128, 128]]]
)
PICTURE = BLOCKS.repeat(16, 0).repeat(16, 1).astype(np.uint8)


def read(path, **options):
    return read_image(path, **options).permute(1, 2, 0).numpy().astype(int)


def assert_shows(path, blocks=BLOCKS):
    pixels = read(path)
    assert pixels.shape == PICTURE.shape and np.abs(pixels[8::16, 8::16] - blocks).max() <= 6


@pytest.mark.parametrize(
    ("name", "mode", "options"),
    [
        ("a.jpg", "RGB", {}),
        ("a.JPEG", "RGB", {"progressive": True}),
        ("a.jpg", "CMYK", {}),
        ("a.PNG", "P", {}),
        ("a.webp", "RGB", {"quality": 95}),
        ("a.bmp", "RGB", {}),
        ("a.tif", "RGB", {"compression": "tiff_lzw"}),
        ("a.tiff", "CMYK", {}),
        ("a.gif", "P", {}),
        ("really a png.jpg", "RGB", {"format": "PNG"}),
        ("写真 один.png", "RGBA", {}),
    ],
)
def test_formats(name, mode, options):
    Image.fromarray(PICTURE).convert(mode, palette=Image.Palette.ADAPTIVE).save(name, **options)
    assert_shows(name)


@pytest.mark.parametrize(
    ("name", "scale", "kind"),
    [
        ("a.jpg", 1, np.uint8),
        ("a.png", 257, np.uint16),
        ("a.tif", 257, np.uint16),
        ("a.tif", 257, ">u2"),
        ("a.tif", 1 / 255, np.float32),
    ],
)
def test_grey_files_of_any_depth_give_three_channels(name, scale, kind):
    Image.fromarray((PICTURE[..., 0].astype(float) * scale).astype(kind)).save(name)
    assert_shows(name, BLOCKS[..., :1])


def test_deep_tiffs_follow_their_tags():
    Image.fromarray(np.zeros((4, 4), np.uint16)).save("white.tif", tiffinfo={262: 0})
    assert (read("white.tif") == 255).all()
    Image.fromarray(np.full((4, 4), 200, np.int32)).save("wide.tif")
    with pytest.raises(InputError, match="32-bit integers"):
        read_image("wide.tif")


def test_a_rotated_grey_tiff_and_damaged_exif():
    Image.fromarray(np.rot90(PICTURE[..., 0]).copy()).save("a.tif", tiffinfo={274: 6})
    assert_shows("a.tif", BLOCKS[..., :1])
    Image.fromarray(PICTURE).save("a.png", exif=b"Exif\0\0not really")
    assert_shows("a.png")


def test_floats_of_unknown_scale_are_refused():
    Image.fromarray(np.full((4, 4), 1000, np.float32)).save("a.tif")
    with pytest.raises(InputError, match="scale is unknown"):
        read_image("a.tif")


STORED_AS = {
    1: lambda a: a,
    2: np.fliplr,
    3: lambda a: np.rot90(a, 2),
    4: np.flipud,
    5: lambda a: a.swapaxes(0, 1),
    6: np.rot90,
    7: lambda a: np.rot90(a, 2).swapaxes(0, 1),
    8: lambda a: np.rot90(a, -1),
}


@pytest.mark.parametrize("name", ["a.jpg", "a.png", "a.tif", "a.webp"])
@pytest.mark.parametrize("orientation", STORED_AS)
def test_exif_orientations(name, orientation):
    exif = Image.Exif()
    exif[0x0112] = orientation
    Image.fromarray(STORED_AS[orientation](PICTURE).copy()).save(name, exif=exif, quality=95)
    assert_shows(name)
    assert np.abs(read(name, size=(16, 24))[4::8, 4::8] - BLOCKS).max() <= 8


@settings(max_examples=150, suppress_health_check=[HealthCheck.function_scoped_fixture])
@given(
    st.sampled_from(
        [(1, 1), (1, 2), (1, 4), (1, 8), (1, 16), (2, 8), (2, 16), (3, 8), (3, 16), (4, 8), (4, 16)]
    ),
    st.booleans(),
    st.booleans(),
)
def test_every_png_mode_and_depth(layout, keyed, interlace):
    planes, depth = layout
    values = np.random.default_rng(depth).integers(2**depth, size=(5, 7, planes))
    has_alpha = planes in (2, 4)
    key = tuple(values[0, 0].tolist()) if keyed and not has_alpha else None
    writer = png.Writer(
        7,
        5,
        greyscale=planes < 3,
        alpha=has_alpha,
        bitdepth=depth,
        transparent=key,
        interlace=interlace,
    )
    with open("a.png", "wb") as file:
        writer.write(file, values.reshape(5, -1).tolist())
    scaled = values * 255 / (2**depth - 1)
    color = scaled[..., : planes - has_alpha]
    alpha = scaled[..., -1:] if has_alpha else 255 * (values != (key or -1)).any(2, keepdims=True)
    assert np.abs(read("a.png", channels=4)[..., 3:] - alpha).max() <= 1
    expected = color * alpha / 255 + np.array([0, 100, 255]) * (1 - alpha / 255)
    assert np.abs(read("a.png", background=(0, 100, 255)) - expected).max() <= 2


def test_palette_transparency_shows_white_and_does_not_bleed_when_shrunk():
    image = Image.fromarray(np.tile(np.array([0, 1], np.uint8), (8, 4)), "P")
    image.putpalette([255, 0, 0, 0, 0, 255])
    image.save("a.png", transparency=1)
    assert read("a.png")[0, :2].tolist() == [[255, 0, 0], [255, 255, 255]]
    assert np.abs(read("a.png", size=4, channels=4)[1, 1] - [255, 0, 0, 128]).max() <= 3


def test_an_embedded_profile_is_applied_and_a_damaged_one_ignored():
    profile = ImageCms.ImageCmsProfile(ImageCms.createProfile("sRGB")).tobytes()
    swapped = profile.replace(b"rXYZ", b"....").replace(b"bXYZ", b"rXYZ").replace(b"....", b"bXYZ")
    Image.fromarray(PICTURE).save("swapped.png", icc_profile=swapped)
    Image.fromarray(PICTURE).save("damaged.png", icc_profile=b"nonsense")
    assert_shows("swapped.png", BLOCKS[..., ::-1])
    assert_shows("damaged.png")


def test_fits():
    Image.fromarray(PICTURE).save("a.png")
    assert (read("a.png", size=32) == PICTURE[:, 8:40]).all()
    padded = read("a.png", size=48, fit="pad", background=(1, 2, 3))
    assert (padded[8:40] == PICTURE).all() and (padded[:8] == (1, 2, 3)).all()
    assert np.abs(read("a.png", size=(32, 24), fit="stretch")[8::16, 4::8] - BLOCKS).max() <= 2


@pytest.mark.parametrize("name, mode", [("a.png", "1"), ("a.png", "P"), ("a.jpg", "L")])
def test_shrinking_is_antialiased(name, mode):
    stripes = Image.fromarray(np.tile(np.array([0, 255], np.uint8), (300, 200)))
    stripes.convert(mode).save(name)
    assert np.abs(read(name, size=23) - 127.5).max() < 6


def header_only_png(width, height):
    def chunk(kind, data):
        return (
            struct.pack(">I", len(data)) + kind + data + struct.pack(">I", zlib.crc32(kind + data))
        )

    header = struct.pack(">IIBBBBB", width, height, 8, 0, 0, 0, 0)
    return b"\x89PNG\r\n\x1a\n" + chunk(b"IHDR", header) + chunk(b"IDAT", b"") + chunk(b"IEND", b"")


def test_a_huge_image_is_refused_from_its_header_alone():
    Path("a.png").write_bytes(header_only_png(16_000, 16_000))
    with pytest.raises(InputError, match="16000x16000 is over 250,000,000 pixels"):
        read_image("a.png")


@pytest.mark.filterwarnings("error")
def test_a_200_megapixel_photo_is_read_and_pillows_limit_is_left_alone():
    limit = Image.MAX_IMAGE_PIXELS
    Image.new("L", (16_320, 12_240), 77).save("a.jpg")
    assert (read("a.jpg", size=64) == 77).all() and limit == Image.MAX_IMAGE_PIXELS


@settings(suppress_health_check=[HealthCheck.function_scoped_fixture])
@given(st.sampled_from(["JPEG", "PNG", "WEBP", "BMP", "TIFF", "GIF"]), st.floats(0, 0.8))
def test_a_truncated_file_is_always_named(kind, share):
    buffer = io.BytesIO()
    Image.fromarray(np.random.default_rng(0).integers(256, size=(40, 40, 3), dtype=np.uint8)).save(
        buffer, kind
    )
    Path("cut.png").write_bytes(buffer.getvalue()[: int(share * buffer.tell())])
    with pytest.raises(InputError, match=r"cut\.png"):
        read_image("cut.png", size=8)
