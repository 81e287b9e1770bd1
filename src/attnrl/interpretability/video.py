"""Atomic writing of MP4 and GIF files."""

import contextlib
import math
import subprocess
from collections.abc import Callable, Iterator
from pathlib import Path

import imageio_ffmpeg
import numpy as np
from PIL import Image

from attnrl.errors import UserError
from attnrl.inference.progress import ProgressBar
from attnrl.storage.files import open_atomically

VIDEO_SUFFIXES = ".mp4", ".gif"

_MAX_PALETTE_FRAME_COUNT = 6

type FrameRenderer = Callable[[int], Image.Image]  # takes the frame's index


def write_video(path: Path, render_frame: FrameRenderer, frame_count: int, frame_rate: float) -> None:
    """The suffix of `path` selects the format. `frame_rate` is in frames per second."""
    with ProgressBar("rendering", frame_count, "frames") as progress, open_atomically(path) as file:

        def generate_frames() -> Iterator[Image.Image]:
            for index in range(frame_count):
                yield render_frame(index)
                progress.update()

        if path.suffix.lower() == ".gif":
            palette = _compute_palette(render_frame, frame_count)
            frames = (frame.quantize(palette=palette, dither=Image.Dither.NONE) for frame in generate_frames())
            duration_ms = 10 * round(100 / frame_rate)  # GIF stores hundredths of a second
            next(frames).save(
                file, "GIF", save_all=True, append_images=frames, optimize=False, duration=duration_ms, loop=0
            )
        elif error_message := _encode_mp4(file.name, generate_frames(), render_frame(0).size, frame_rate):
            raise UserError(
                f"ffmpeg could not write {path}: {error_message}. Check the free disk space, or write a .gif."
            )


def _compute_palette(render_frame: FrameRenderer, frame_count: int) -> Image.Image:
    """Return one palette for all frames, which prevents flicker and reduces the file size."""
    indices = range(0, frame_count, math.ceil(frame_count / _MAX_PALETTE_FRAME_COUNT))
    pixels = np.concatenate([np.asarray(render_frame(index)) for index in indices])
    return Image.fromarray(pixels).quantize(255, Image.Quantize.MAXCOVERAGE)


def _encode_mp4(path: str, frames: Iterator[Image.Image], size: tuple[int, int], frame_rate: float) -> str | None:
    """Return ffmpeg's error message if it fails. imageio-ffmpeg's own writer ignores the exit status."""
    input_options = f"-f rawvideo -pix_fmt rgb24 -s {size[0]}x{size[1]} -r {frame_rate} -i -"
    output_options = "-c:v libx264 -preset veryfast -crf 20 -pix_fmt yuv420p -movflags +faststart -f mp4"
    options = f"-y -v error {input_options} {output_options}".split()
    command = [imageio_ffmpeg.get_ffmpeg_exe(), *options, f"file:{path}"]
    with subprocess.Popen(command, stdin=subprocess.PIPE, stderr=subprocess.PIPE) as ffmpeg:
        assert ffmpeg.stdin
        with contextlib.suppress(BrokenPipeError):
            for frame in frames:
                ffmpeg.stdin.write(frame.tobytes())
        error_lines = ffmpeg.communicate()[1].decode(errors="replace").splitlines()
    if not ffmpeg.returncode:
        return None
    return error_lines[-1] if error_lines else f"exit status {ffmpeg.returncode}"
