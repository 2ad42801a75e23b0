"""Small generated scenes and clips."""

from fractions import Fraction

import av
import numpy as np
from scipy import ndimage


def texture(height=32, width=32, colour=False, seed=0):
    """A float image between about 50 and 150, with detail a few pixels wide."""
    noise = np.random.default_rng(seed).normal(size=(height, width, 1))
    detail = ndimage.gaussian_filter(noise, (1, 1, 0))
    grey = np.clip(100 + 22 * detail / detail.std(), 50, 150)
    return grey * [0.9, 1.0, 0.8] if colour else grey[..., 0]


def film(scene, n_frames, edit=None, noise=1.0, seed=1):
    """Noisy uint8 frames of a scene. `edit(t, image)` changes frame t in place."""
    rng, frames = np.random.default_rng(seed), []
    for t in range(n_frames):
        image = scene.copy()
        if edit:
            edit(t, image)
        frames.append(np.clip(image + rng.normal(0, noise, image.shape), 0, 255).astype(np.uint8))
    return frames


def square(t, side=5, top=14, width=32):
    """Where a square that goes to and fro is at frame t."""
    span = width - side - 2
    left = 1 + abs(t % (2 * span) - span)
    return np.s_[top : top + side, left : left + side]


def visit(n_frames=60, frames=range(35, 50), height=48, width=64):
    """Colour frames in which a bright square, 10 pixels wide, shows for a while."""

    def edit(t, image):
        if t in frames:
            image[square(t, 10, 14, width)] = 240

    return film(texture(height, width, colour=True), n_frames, edit)


def masks_of(subtractor, frames):
    return np.array([subtractor.apply(frame) for frame in frames])


def write_clip(target, frames, times_ms=None, *, codec="ffv1", kind=None, rotation=0, mirror=False):
    """Encode BGR frames, by default losslessly at 25 a second."""
    with av.open(target, "w", format=kind) as container:
        stream = container.add_stream(codec, 25)
        stream.cctx.height, stream.cctx.width = frames[0].shape[:2]
        stream.cctx.pix_fmt = "bgr0" if codec == "ffv1" else "yuv420p"
        stream.codec_context.time_base = Fraction(1, 1000)
        if rotation or mirror:
            stream.set_display_rotation(rotation, hflip=mirror)
        for t, image in enumerate(frames):
            frame = av.VideoFrame.from_ndarray(image, "bgr24")
            frame.pts, frame.time_base = times_ms[t] if times_ms else 40 * t, Fraction(1, 1000)
            container.mux(stream.encode(frame))
        container.mux(stream.encode(None))
    return target


def read_clip(path, pixel_format="gray"):
    """The frames of a video file, and their times."""
    with av.open(str(path)) as container:
        frames = list(container.decode(video=0))
    return np.array([f.to_ndarray(format=pixel_format) for f in frames]), [f.time for f in frames]
