import struct

import numpy as np
import pillow_heif
import pytest
from data.image_sets import encode_image, generate_image
from PIL import ExifTags, Image, ImageOps

from tuner.data.decoding import UnreadableImageError, decode_image, decode_with_metadata

IMAGE = generate_image("any", (400, 300))


def create_exif(orientation):
    exif = Image.Exif()
    exif[ExifTags.Base.Orientation] = orientation
    return exif


def convert_to_16_bit(image):
    return Image.fromarray(np.asarray(image, np.uint16) * 257)


def encode_heic(image, **options):
    pillow_heif.register_heif_opener()
    return encode_image(image, "HEIF", quality=90, **options)


COLOUR_ENCODERS = {
    **{
        variant: lambda image, variant=variant: encode_image(image, variant)
        for variant in ("PNG", "BMP", "TIFF", "GIF")
    },
    "WebP": lambda image: encode_image(image, "WEBP", quality=90),
    "progressive": lambda image: encode_image(image, progressive=True, quality=95),
    "palette": lambda image: encode_image(image, "PNG"),
    "alpha": lambda image: encode_image(image.convert("RGBA"), "PNG"),
    "CMYK": lambda image: encode_image(image.convert("CMYK"), quality=95),
    "rotated": lambda image: encode_image(
        image.rotate(90, expand=True), exif=create_exif(6), quality=95
    ),
    "HEIC": encode_heic,
    "rotated HEIC": lambda image: encode_heic(
        image.rotate(90, expand=True), exif=create_exif(6).tobytes()
    ),
}
GREY_ENCODERS = {
    "grey": lambda image: encode_image(image, quality=95),
    "grey with alpha": lambda image: encode_image(image.convert("LA"), "PNG"),
    "16-bit PNG": lambda image: encode_image(convert_to_16_bit(image), "PNG"),
    "16-bit TIFF": lambda image: encode_image(convert_to_16_bit(image), "TIFF"),
    "float TIFF": lambda image: encode_image(
        Image.fromarray(np.asarray(image, np.float32) / 255), "TIFF"
    ),
}


def measure_distance_from_jpeg(image, variant, size=160):
    image = image.convert("L" if variant in GREY_ENCODERS else "RGB")
    if variant in (
        "GIF",
        "palette",
    ):  # Quantize first, so that both encodings have the same 256 colours.
        image = image.quantize(256)
    expected = decode_image(encode_image(image.convert("RGB"), quality=95), size)
    actual = decode_image((COLOUR_ENCODERS | GREY_ENCODERS)[variant](image), size)
    assert (actual.shape, actual.dtype) == ((size, size, 3), np.uint8)
    return np.abs(actual.astype(int) - expected).mean()


@pytest.mark.parametrize("variant", COLOUR_ENCODERS | GREY_ENCODERS)
def test_each_format_decodes_like_baseline_jpeg(variant):
    assert max(measure_distance_from_jpeg(IMAGE, variant, size) for size in (64, 224)) < 3


def test_each_format_of_real_image_decodes_like_baseline_jpeg(real_images):
    with Image.open(min(real_images.rglob("*.jpg"))) as image:
        assert (
            max(measure_distance_from_jpeg(image, f) for f in COLOUR_ENCODERS | GREY_ENCODERS) < 3
        )


@pytest.mark.parametrize("orientation", range(1, 9))
def test_exif_orientation_is_applied(orientation, tmp_path):
    IMAGE.save(tmp_path / "a.png", exif=create_exif(orientation))
    upright = ImageOps.exif_transpose(Image.open(tmp_path / "a.png"))
    decoded = decode_with_metadata((tmp_path / "a.png").read_bytes())
    assert (decoded.width, decoded.height) == upright.size
    assert (
        np.abs(decoded.pixels.astype(int) - decode_image(encode_image(upright, "PNG"), 160)).mean()
        < 0.5
    )


def test_transparent_pixels_become_white():
    assert (
        decode_image(encode_image(Image.new("RGBA", (9, 9), (0, 0, 0, 0)), "PNG"), 32).min() == 255
    )


def encode_with_false_size(width, height):
    """Return a JPEG whose header declares `width` and `height`."""
    jpeg = encode_image(IMAGE)
    offset = jpeg.index(b"\xff\xc0") + 5
    return jpeg[:offset] + struct.pack(">HH", height, width) + jpeg[offset + 4 :]


@pytest.mark.parametrize(
    ("content", "reason"),
    [
        (b"", "empty file"),
        (b"<!doctype html><p>Not found", "not an image"),
        (encode_image(IMAGE)[:3000], "truncated"),
        (encode_image(IMAGE, "PNG")[:3000], "truncated"),
        (encode_with_false_size(20_000, 20_000), "limit of 300 megapixels"),
        (encode_with_false_size(60_000, 60_000), "limit of 300 megapixels"),
    ],
    ids=["empty", "HTML", "truncated JPEG", "truncated PNG", "too large", "far too large"],
)
@pytest.mark.filterwarnings("ignore::PIL.Image.DecompressionBombWarning")
def test_unreadable_file_raises_with_reason(content, reason):
    with pytest.raises(UnreadableImageError, match=reason):
        decode_image(content, 64)


def test_200_megapixel_image_is_decoded():
    decoded = decode_with_metadata(encode_image(Image.new("L", (16_320, 12_240), 90)))
    assert (decoded.width, decoded.height, decoded.pixels.min(), decoded.pixels.max()) == (
        16_320,
        12_240,
        90,
        90,
    )
