"""The image decoder that training and prediction share."""

import io
import threading
import warnings
from contextlib import ExitStack, nullcontext, suppress
from dataclasses import dataclass
from functools import cache, lru_cache
from pathlib import Path
from typing import TYPE_CHECKING

import numpy as np
from numpy.typing import NDArray
from PIL import ExifTags, Image, UnidentifiedImageError

from tuner.data.errors import FileReadError, UnreadableImageError
from tuner.data.sources.image_file import validate_file_size

if TYPE_CHECKING:
    from PIL.ImageCms import ImageCmsTransform

__all__ = [
    "BASE_SIZE",
    "DECODER_VERSION",
    "DecodedImage",
    "Pixels",
    "UnreadableImageError",
    "decode_image",
    "decode_with_metadata",
    "downscale_pixels",
    "has_image_magic_number",
]

Pixels = NDArray[np.uint8]

BASE_SIZE = 160  # Smaller sizes are downscaled from the pixels at this size.
# Part of every cache entry's name. Increment it when any image decodes to different pixels.
DECODER_VERSION = 1
MAX_PIXELS = 300_000_000

_MAX_CONCURRENT_IMAGE_PIXELS = 40_000_000
_large_image_lock = threading.Lock()
_COMMON_FORMATS = ("JPEG", "PNG")
# Pillow delegates these formats to external programs, or parses only their headers.
_EXCLUDED_FORMATS = {"EPS", "WMF", "BUFR", "GRIB", "HDF5", "MPEG"}
_EXIF_TRANSPOSES = {
    2: Image.Transpose.FLIP_LEFT_RIGHT,
    3: Image.Transpose.ROTATE_180,
    4: Image.Transpose.FLIP_TOP_BOTTOM,
    5: Image.Transpose.TRANSPOSE,
    6: Image.Transpose.ROTATE_270,
    7: Image.Transpose.TRANSVERSE,
    8: Image.Transpose.ROTATE_90,
}


class _PillowSettings:
    """Pillow's process-wide settings, changed only while at least one thread decodes."""

    def __init__(self) -> None:
        self._lock, self._decoder_count, self._restore = threading.Lock(), 0, ExitStack()

    def __enter__(self) -> None:
        with self._lock:
            self._decoder_count += 1
            if self._decoder_count == 1:
                # Pillow's own limit is below a phone's 200 megapixels.
                self._restore.callback(setattr, Image, "MAX_IMAGE_PIXELS", Image.MAX_IMAGE_PIXELS)
                Image.MAX_IMAGE_PIXELS = MAX_PIXELS
                self._restore.enter_context(warnings.catch_warnings())
                # Large images and invalid metadata are handled here, so its warnings are noise.
                for category in (UserWarning, Image.DecompressionBombWarning):
                    warnings.filterwarnings("ignore", category=category, module=r"PIL\.")

    def __exit__(self, *_: object) -> None:
        with self._lock:
            self._decoder_count -= 1
            if not self._decoder_count:
                self._restore.close()


_pillow_settings = _PillowSettings()


@dataclass(frozen=True)
class DecodedImage:
    """Square RGB pixels, with the file's size (after EXIF rotation), mode and format."""

    pixels: Pixels
    width: int
    height: int
    mode: str
    format: str


def decode_image(source: Path | bytes, size: int) -> Pixels:
    """Return the whole image, upright and in sRGB, resized to shape (size, size, 3)."""
    content = source if isinstance(source, bytes) else _read_file(source)
    return downscale_pixels(decode_with_metadata(content, max(size, BASE_SIZE)).pixels, size)


def downscale_pixels(pixels: Pixels, size: int) -> Pixels:
    """Resize the pixels at BASE_SIZE to a `size` that is no larger."""
    if len(pixels) == size:
        return pixels
    return np.array(Image.fromarray(pixels).resize((size, size), Image.Resampling.BICUBIC))


def _read_file(path: Path) -> bytes:
    try:
        validate_file_size(path.stat().st_size)
        return path.read_bytes()
    except OSError as error:
        raise FileReadError(f"cannot be read: {error.strerror}") from error


def decode_with_metadata(content: bytes, size: int = BASE_SIZE) -> DecodedImage:
    if not content:
        raise UnreadableImageError("empty file")
    size_error = UnreadableImageError(f"larger than the limit of {MAX_PIXELS // 10**6} megapixels")
    try:
        with _pillow_settings, _open_image(content) as image:
            if image.width * image.height > MAX_PIXELS:
                raise Image.DecompressionBombError
            return _resize_to_square(image, size)
    except Image.DecompressionBombError:
        raise size_error from None
    except UnidentifiedImageError:
        raise UnreadableImageError("not an image") from None
    except MemoryError:
        raise
    except Exception as error:  # Pillow's plugins raise many error types on corrupt data.
        is_truncated = "truncated" in str(error).lower()
        reason = "truncated image" if is_truncated else f"damaged image: {str(error).strip()}"
        raise UnreadableImageError(reason) from error


def has_image_magic_number(header: bytes) -> bool:
    """Whether a file's first 16 bytes are those of an image format."""
    _load_all_formats()
    if all(32 <= byte < 127 or byte in b"\t\r\n" for byte in header):
        return False
    formats = ("JPEG", "PNG", "GIF", "BMP", "TIFF", "WEBP", "AVIF", "HEIF", "JPEG2000")
    predicates = (Image.OPEN[name][1] for name in formats if name in Image.OPEN)
    return any(accepts and accepts(header) for accepts in predicates)


@cache
def _load_all_formats() -> tuple[str, ...]:
    import pillow_heif

    Image.init()
    pillow_heif.register_heif_opener(thumbnails=False, depth_images=False, aux_images=False)
    return tuple(name for name in Image.ID if name not in _EXCLUDED_FORMATS)


def _open_image(content: bytes) -> Image.Image:
    with suppress(UnidentifiedImageError):  # The other plugins are slow to import.
        return Image.open(io.BytesIO(content), formats=_COMMON_FORMATS)
    return Image.open(io.BytesIO(content), formats=_load_all_formats())


def _resize_to_square(image: Image.Image, size: int) -> DecodedImage:
    (width, height), mode = image.size, image.mode
    # A JPEG decodes at 1/2, 1/4 or 1/8 scale for a fraction of the work. Sizes above
    # BASE_SIZE get a margin, which preserves fine detail for pretrained networks.
    draft_size = size if size == BASE_SIZE else size * 3 // 2
    draft = image.draft(None, (draft_size, draft_size))
    with (
        _large_image_lock
        if image.width * image.height > _MAX_CONCURRENT_IMAGE_PIXELS
        else nullcontext()
    ):
        image.load()
        square = _convert_to_opaque_8_bit(image).resize(
            (size, size), Image.Resampling.BICUBIC, draft[1] if draft else None, reducing_gap=3
        )
    square = _convert_to_srgb(square, image.info.get("icc_profile"))
    if (orientation := _get_orientation(image)) in _EXIF_TRANSPOSES:
        square = square.transpose(_EXIF_TRANSPOSES[orientation])
        width, height = (height, width) if orientation >= 5 else (width, height)
    return DecodedImage(np.array(square), width, height, mode, image.format or "")


def _get_orientation(image: Image.Image) -> int:
    try:
        return int(image.getexif().get(ExifTags.Base.Orientation, 1))
    except Exception:  # Like image viewers, ignore corrupt EXIF data.
        return 1


def _convert_to_opaque_8_bit(image: Image.Image) -> Image.Image:
    if image.mode.startswith(("I", "F")):
        # Pillow's own conversion clips these at 255, which turns a 16-bit image white.
        values = np.nan_to_num(np.asarray(image, dtype=np.float32))
        white_levels = {"F": (1, 255, 65535), "I": (255, 65535)}.get(image.mode, (65535,))
        max_value = float(values.max())
        white_level = next(
            (level for level in white_levels if max_value <= level * 1.001), max_value
        )
        return Image.fromarray((values * (255 / white_level)).round().clip(0, 255).astype(np.uint8))
    if image.has_transparency_data:
        rgba_image = image.convert("RGBA")
        background = Image.new("RGB", image.size, "white")
        background.paste(rgba_image, mask=rgba_image)
        return background
    return image if image.mode in ("RGB", "L", "CMYK") else image.convert("RGB")


def _convert_to_srgb(image: Image.Image, profile: bytes | None) -> Image.Image:
    if isinstance(profile, bytes) and (transform := _build_srgb_transform(profile, image.mode)):
        return transform.apply(image)
    return image if image.mode == "RGB" else image.convert("RGB")


@lru_cache(maxsize=32)
def _build_srgb_transform(profile: bytes, mode: str) -> ImageCmsTransform | None:
    """Return None if no conversion is needed, or if `profile` is invalid for `mode`."""
    from PIL import ImageCms

    with suppress(OSError, ImageCms.PyCMSError):
        source = ImageCms.ImageCmsProfile(io.BytesIO(profile))
        if mode != "L" and "sRGB" not in ImageCms.getProfileDescription(source):
            flags = ImageCms.Flags.NOCACHE  # Threads share the transform.
            target = ImageCms.createProfile("sRGB")
            return ImageCms.buildTransform(source, target, mode, "RGB", flags=flags)
    return None
