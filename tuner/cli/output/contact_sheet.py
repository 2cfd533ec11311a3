"""A grid of captioned images."""

from collections.abc import Sequence
from contextlib import suppress
from pathlib import Path

from PIL import Image, ImageDraw, ImageFont
from PIL.PngImagePlugin import PngImageFile, PngInfo

from results.errors import InputError
from results.formatting import escape_control_characters
from results.output_files import OutputFile
from tuner.data.decoding import Pixels

SOFTWARE_TAG = "catdog-tune"
_GAP = 6
_LINE_HEIGHT = 16
_MIN_TILE_SIZE = 128  # wide enough for a caption


def draw_contact_sheet(tiles: Sequence[tuple[Pixels, str]], column_count: int) -> Image.Image:
    """Lay out square images row by row, each above its caption of one or two lines."""
    font = ImageFont.load_default(12)
    tile_size = max([_MIN_TILE_SIZE, *(len(pixels) for pixels, _ in tiles)])
    line_count = 2 if any("\n" in caption for _, caption in tiles) else 1
    column_count = max(1, min(column_count, len(tiles)))
    cell_width, cell_height = tile_size + _GAP, tile_size + line_count * _LINE_HEIGHT + _GAP
    row_count = -(-len(tiles) // column_count)
    sheet = Image.new(
        "RGB", (column_count * cell_width + _GAP, row_count * cell_height + _GAP), "white"
    )
    draw = ImageDraw.Draw(sheet)
    for index, (pixels, caption) in enumerate(tiles):
        row, column = divmod(index, column_count)
        left, top = _GAP + column * cell_width, _GAP + row * cell_height
        sheet.paste(Image.fromarray(pixels).resize((tile_size, tile_size)), (left, top))
        for line_index, line in enumerate(caption.split("\n", line_count - 1)):
            text = escape_control_characters(line)[:80]
            while font.getlength(text) > tile_size:
                text = text.removesuffix("...")[:-1] + "..."
            draw.text((left, top + tile_size + 1 + line_index * _LINE_HEIGHT), text, "#222", font)
    return sheet


def create_sheet_output(path: Path, force: bool) -> OutputFile:
    output = OutputFile(path, is_contact_sheet, force=force)
    if path.suffix.lower() != ".png" and not output.is_stream:
        raise InputError(f"The sheet is a PNG, so end {path} with .png.")
    return output


def save_sheet(sheet: Image.Image, path: Path) -> None:
    """Write a PNG with the tag that `is_contact_sheet` recognizes."""
    metadata = PngInfo()
    metadata.add_text("Software", SOFTWARE_TAG)
    sheet.save(path, "PNG", pnginfo=metadata, compress_level=1)


def is_contact_sheet(path: Path) -> bool:
    with suppress(OSError, SyntaxError, ValueError), PngImageFile(path) as image:
        return image.info.get("Software") == SOFTWARE_TAG or _has_untagged_layout(image)
    return False


def _has_untagged_layout(image: Image.Image) -> bool:
    """Match the grid size and white margin of the untagged sheets that earlier releases wrote."""
    column_count, extra_width = divmod(image.width - 6, 134)
    row_count, extra_height = divmod(image.height - 6, 166)
    if extra_width or extra_height or not (0 < column_count <= 8 and 0 < row_count <= 40):
        return False
    margins = [(0, 0, image.width, 6), (0, 0, 6, image.height)]
    return all(image.crop(box).getextrema() == ((255, 255),) * 3 for box in margins)
