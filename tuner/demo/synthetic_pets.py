"""Synthetic images of pets, for the demo and the tests.

All classes sample colours, pose, size and background from the same distributions, so only the
shapes of the ears, face and tail distinguish them. `demo` recognizes its data set by content, so
the pixels for a given seed must not change.
"""

import colorsys
import math
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from itertools import product
from pathlib import Path
from random import Random

from PIL import Image, ImageDraw

from tuner.data.parallel import map_in_threads

Colour = tuple[int, ...]
Point = tuple[float, float]

_SUPERSAMPLING_FACTOR = (
    2  # Pillow has no anti-aliasing, so images are drawn larger and downsampled.
)
_BLACK, _PINK, _WHITE = (30, 24, 24), (226, 130, 140), (245, 242, 235)
_SIDES = (-1, 1)
_UNIT_CIRCLE = [
    (math.cos(step * math.pi / 12), math.sin(step * math.pi / 12)) for step in range(24)
]


@dataclass(frozen=True)
class _Pen:
    """Draws in local coordinates: scaled by `scale`, rotated by `angle`, offset by `origin`."""

    canvas: ImageDraw.ImageDraw
    origin: Point
    scale: float
    angle: float = 0

    def transform_point(self, x: float, y: float) -> Point:
        cos, sin = self.scale * math.cos(self.angle), self.scale * math.sin(self.angle)
        return self.origin[0] + x * cos - y * sin, self.origin[1] + x * sin + y * cos

    def create_child(self, x: float, y: float, rotation: float = 0) -> _Pen:
        return _Pen(self.canvas, self.transform_point(x, y), self.scale, self.angle + rotation)

    def draw_polygon(self, points: Sequence[Point], fill: Colour, outline: bool = False) -> None:
        vertices = [self.transform_point(*point) for point in points]
        self.canvas.polygon(vertices, fill)
        if outline:
            self.canvas.line(
                [*vertices, vertices[0]],
                _scale_brightness(fill, 0.45),
                self._scale_line_width(0.06),
            )

    def draw_ellipse(
        self,
        x: float,
        y: float,
        x_radius: float,
        y_radius: float,
        fill: Colour,
        outline: bool = False,
    ) -> None:
        self.draw_polygon(
            [(x + x_radius * cos, y + y_radius * sin) for cos, sin in _UNIT_CIRCLE], fill, outline
        )

    def draw_line(self, points: Sequence[Point], fill: Colour, width: float = 0.05) -> None:
        self.canvas.line(
            [self.transform_point(*p) for p in points], fill, self._scale_line_width(width), "curve"
        )

    def _scale_line_width(self, width: float) -> int:
        return max(1, round(width * self.scale))


def draw_pets(
    directory: Path, images_per_class: int, seed: int = 0, class_count: int = 2, size: int = 128
) -> None:
    """Write each class's images: half to train, and a quarter each to validation and test."""
    if not 1 <= class_count <= len(HEAD_RENDERERS):
        raise ValueError(f"class_count is from 1 to {len(HEAD_RENDERERS)}, not {class_count}")
    held_out_count = images_per_class // 4
    splits = ["train"] * (images_per_class - 2 * held_out_count) + [
        "validation",
        "test",
    ] * held_out_count

    def save_image(key: tuple[str, int]) -> None:
        class_name, index = key
        path = directory / splits[index] / class_name / f"{class_name}.{index}.jpg"
        path.parent.mkdir(parents=True, exist_ok=True)
        draw_pet(class_name, f"{seed} {index}", size).save(path, quality=90)

    classes = list(HEAD_RENDERERS)[:class_count]
    list(map_in_threads(save_image, list(product(classes, range(images_per_class)))))


def draw_pet(class_name: str, seed: int | str, size: int = 128) -> Image.Image:
    rng = Random(f"{class_name} {seed}")
    canvas_size = size * _SUPERSAMPLING_FACTOR
    image = Image.new("RGB", (canvas_size, canvas_size), _sample_background_colour(rng))
    canvas = ImageDraw.Draw(image)
    image_pen = _Pen(canvas, (0, 0), canvas_size)
    left, right = rng.uniform(0.45, 0.85), rng.uniform(0.45, 0.85)
    image_pen.draw_polygon([(0, left), (1, right), (1, 1), (0, 1)], _sample_background_colour(rng))
    for _ in range(rng.randint(2, 7)):
        _draw_distractor(image_pen, rng, rng.uniform(0.04, 0.14))
    centre = (canvas_size * rng.uniform(0.34, 0.66), canvas_size * rng.uniform(0.34, 0.52))
    pen = _Pen(canvas, centre, canvas_size * rng.uniform(0.15, 0.24), rng.uniform(-0.3, 0.3))
    fur = _sample_fur_colour(rng)
    _draw_body(pen, rng, fur, class_name)
    HEAD_RENDERERS[class_name](pen.create_child(0, 0, rng.uniform(-0.3, 0.3)), rng, fur)
    for _ in range(rng.randint(0, 2)):
        _draw_distractor(image_pen, rng, rng.uniform(0.03, 0.07))
    return image.reduce(_SUPERSAMPLING_FACTOR)


def _convert_hsv_to_rgb(hue: float, saturation: float, value: float) -> Colour:
    return tuple(round(255 * channel) for channel in colorsys.hsv_to_rgb(hue, saturation, value))


def _sample_background_colour(rng: Random) -> Colour:
    return _convert_hsv_to_rgb(rng.random(), rng.uniform(0.1, 0.55), rng.uniform(0.5, 0.95))


def _sample_fur_colour(rng: Random) -> Colour:
    return _convert_hsv_to_rgb(
        rng.uniform(0.04, 0.12), rng.uniform(0, 0.75), rng.uniform(0.35, 0.98)
    )


def _scale_brightness(colour: Colour, factor: float) -> Colour:
    return tuple(min(255, round(channel * factor)) for channel in colour)


def _draw_distractor(image_pen: _Pen, rng: Random, radius: float) -> None:
    """Draw a circle, square or triangle at a random position."""
    pen = image_pen.create_child(rng.random(), rng.random(), rng.uniform(0, math.tau))
    vertices = _UNIT_CIRCLE[:: rng.choice([1, 6, 8])]
    pen.draw_polygon(
        [(radius * x, radius * y) for x, y in vertices], _sample_background_colour(rng)
    )


def _draw_body(pen: _Pen, rng: Random, fur: Colour, class_name: str) -> None:
    facing, lean = rng.choice(_SIDES), rng.uniform(0, 0.9)
    x, x_radius = facing * lean, rng.uniform(0.85, 1.1) + 0.5 * lean
    tail = pen.create_child(x + facing * x_radius * 0.9, 2, facing * rng.uniform(0.1, 0.8))
    if class_name in ("cat", "mouse", "dog"):
        length, width = {"cat": (1.7, 0.22), "mouse": (1.7, 0.08), "dog": (0.9, 0.26)}[class_name]
        curve = [(facing * 0.3 * math.sin(step * 0.7), -length * step / 6) for step in range(7)]
        tail.draw_line(curve, _scale_brightness(fur, 0.8), width)
    else:
        tail.draw_ellipse(0, -0.2, 0.28, 0.28, _scale_brightness(fur, 1.15), outline=True)
    pen.draw_ellipse(x, 1.65, x_radius, 1.1, fur, outline=True)
    for _ in range(rng.randint(0, 3)):
        spot_radius = rng.uniform(0.15, 0.35)
        spot_x, spot_y = x + rng.uniform(-0.5, 0.5) * x_radius, rng.uniform(1.2, 2.1)
        pen.draw_ellipse(spot_x, spot_y, spot_radius, spot_radius, _sample_fur_colour(rng))
    for side in _SIDES:
        pen.draw_ellipse(side * 0.42, 2.35, 0.24, 0.5, fur, outline=True)


def _draw_head(pen: _Pen, rng: Random, fur: Colour) -> _Pen:
    """Draw the head and eyes, and return a pen for the face, with a small random offset."""
    pen.draw_ellipse(0, 0, rng.uniform(0.92, 1.1), rng.uniform(0.85, 1), fur, outline=True)
    face = pen.create_child(rng.uniform(-0.16, 0.16), rng.uniform(-0.06, 0.06))
    if rng.random() < 0.35:
        face.draw_ellipse(rng.choice(_SIDES) * 0.36, -0.22, 0.3, 0.34, _sample_fur_colour(rng))
    eye_radius, is_asleep = rng.uniform(0.13, 0.19), rng.random() < 0.15
    for side in _SIDES:
        if is_asleep:
            face.draw_line([(side * 0.22, -0.2), (side * 0.38, -0.12), (side * 0.54, -0.2)], _BLACK)
        else:
            face.draw_ellipse(side * 0.38, -0.2, eye_radius, eye_radius, _WHITE)
            face.draw_ellipse(side * 0.38, -0.2, eye_radius * 0.6, eye_radius * 0.7, _BLACK)
    return face


def _draw_whiskers(face: _Pen, rng: Random) -> None:
    length, colour = rng.uniform(0.85, 1.35), rng.choice([_BLACK, _WHITE])
    for side in _SIDES:
        for slope in (-0.2, 0.02, 0.24):
            face.draw_line([(side * 0.25, 0.3), (side * length, 0.3 + slope)], colour, 0.04)


def _draw_small_nose(face: _Pen, rng: Random) -> None:
    face.draw_polygon([(-0.12, 0.12), (0.12, 0.12), (0, 0.28)], rng.choice([_BLACK, _PINK]))
    face.draw_line([(-0.22, 0.42), (-0.1, 0.46), (0, 0.3), (0.1, 0.46), (0.22, 0.42)], _BLACK)


def _draw_muzzle(face: _Pen, rng: Random, fur: Colour) -> None:
    face.draw_ellipse(
        0, 0.42, rng.uniform(0.38, 0.5), 0.38, _scale_brightness(fur, 1.25), outline=True
    )
    face.draw_ellipse(0, 0.26, 0.19, 0.14, rng.choice([_BLACK, _BLACK, _PINK]))
    face.draw_line([(-0.24, 0.55), (0, 0.6), (0.24, 0.55)], _BLACK)


def _draw_pointed_ears(pen: _Pen, rng: Random, fur: Colour, height: float) -> None:
    for side in _SIDES:
        ear = pen.create_child(side * 0.55, -0.6, side * rng.uniform(0.25, 0.6))
        ear.draw_polygon([(-0.42, 0.1), (0, -height), (0.42, 0.1)], fur, outline=True)
        ear.draw_polygon([(-0.2, 0), (0, -height * 0.65), (0.2, 0)], _scale_brightness(fur, 0.65))


def _draw_oval_ears(pen: _Pen, rng: Random, fur: Colour, x_radius: float, y_radius: float) -> None:
    for side in _SIDES:
        ear = pen.create_child(
            0, 0, side * (rng.uniform(0.6, 0.8) if x_radius == y_radius else 0.3)
        )
        ear.draw_ellipse(0, -0.75 - y_radius * 0.75, x_radius, y_radius, fur, outline=True)
        ear.draw_ellipse(
            0,
            -0.75 - y_radius * 0.75,
            x_radius * 0.55,
            y_radius * 0.65,
            _scale_brightness(fur, 0.65),
        )


def _draw_cat_head(pen: _Pen, rng: Random, fur: Colour) -> None:
    _draw_pointed_ears(pen, rng, fur, rng.uniform(0.65, 1))
    face = _draw_head(pen, rng, fur)
    _draw_small_nose(face, rng)
    _draw_whiskers(face, rng)


def _draw_dog_head(pen: _Pen, rng: Random, fur: Colour) -> None:
    face = _draw_head(pen, rng, fur)
    length, colour = rng.uniform(0.45, 0.75), _scale_brightness(fur, rng.uniform(0.55, 0.95))
    for side in _SIDES:
        ear = pen.create_child(side * 0.72, -0.72, -side * rng.uniform(0.2, 0.8))
        ear.draw_ellipse(0, length * 0.85, 0.28, length, colour, outline=True)
    _draw_muzzle(face, rng, fur)
    if rng.random() < 0.5:
        face.draw_ellipse(0, 0.78, 0.13, 0.2, _PINK)


def _draw_rabbit_head(pen: _Pen, rng: Random, fur: Colour) -> None:
    _draw_oval_ears(pen, rng, fur, 0.25, rng.uniform(0.6, 0.85))
    face = _draw_head(pen, rng, fur)
    _draw_small_nose(face, rng)
    face.draw_polygon([(-0.1, 0.45), (0.1, 0.45), (0.1, 0.68), (-0.1, 0.68)], _WHITE, outline=True)


def _draw_mouse_head(pen: _Pen, rng: Random, fur: Colour) -> None:
    ear_radius = rng.uniform(0.48, 0.62)
    _draw_oval_ears(pen, rng, fur, ear_radius, ear_radius)
    face = _draw_head(pen, rng, fur)
    _draw_small_nose(face, rng)
    _draw_whiskers(face, rng)


def _draw_pig_head(pen: _Pen, rng: Random, fur: Colour) -> None:
    _draw_pointed_ears(pen, rng, fur, rng.uniform(0.45, 0.65))
    face = _draw_head(pen, rng, fur)
    face.draw_ellipse(0, 0.34, 0.4, 0.28, _scale_brightness(fur, 1.2), outline=True)
    for side in _SIDES:
        face.draw_ellipse(side * 0.15, 0.34, 0.07, 0.12, _BLACK)


def _draw_bear_head(pen: _Pen, rng: Random, fur: Colour) -> None:
    ear_radius = rng.uniform(0.26, 0.36)
    _draw_oval_ears(pen, rng, fur, ear_radius, ear_radius)
    _draw_muzzle(_draw_head(pen, rng, fur), rng, fur)


HEAD_RENDERERS: dict[str, Callable[[_Pen, Random, Colour], None]] = {
    "cat": _draw_cat_head,
    "dog": _draw_dog_head,
    "rabbit": _draw_rabbit_head,
    "mouse": _draw_mouse_head,
    "pig": _draw_pig_head,
    "bear": _draw_bear_head,
}
