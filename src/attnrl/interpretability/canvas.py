"""Drawing primitives. All lengths are in pixels."""

from typing import NamedTuple

from PIL import Image, ImageDraw

from attnrl.interpretability.overlay import TEXT_COLOR, load_font


class Box(NamedTuple):
    left: int
    top: int
    width: int
    height: int


class Canvas:
    def __init__(self, image: Image.Image, font_size: int) -> None:
        self.image = image
        self.draw = ImageDraw.Draw(image)
        self.font_size = font_size

    def draw_text(
        self, x: float, y: float, text: str, anchor: str = "ls", color: str = TEXT_COLOR, font_scale: float = 1
    ) -> None:
        self.draw.text((x, y), text, color, load_font(round(font_scale * self.font_size)), anchor)

    def measure_text(self, text: str, font_scale: float) -> float:
        return self.draw.textlength(text, load_font(round(font_scale * self.font_size)))

    def draw_rectangle(self, left: float, top: float, width: float, height: float, color: str) -> None:
        if round(width) and round(height):
            self.draw.rectangle([left, top, left + max(width - 1, 0), top + max(height - 1, 0)], color)
