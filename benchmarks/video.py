"""Video."""

import tempfile
from collections.abc import Callable, Iterator
from functools import partial
from pathlib import Path

import av
import cv2
import numpy as np

from benchmarks._harness import DRIFTSPAN, Table, race, watch_process
from driftspan.video import BackgroundSubtractor

CLIPS = "lobby highway traffic waving_trees corridor hall motorway laboratory".split()  # noqa: SIM905
PEERS = {
    "MOG2": cv2.createBackgroundSubtractorMOG2,
    "KNN": cv2.createBackgroundSubtractorKNN,
    "GSOC": cv2.bgsegm.createBackgroundSubtractorGSOC,
}
Clip = tuple[list[np.ndarray], dict[int, np.ndarray]]


def run(data: Path | None) -> Iterator[Table]:
    names = CLIPS if data else ["generated"]
    load = partial(public_clip, data) if data else generated_clip
    yield accuracy(names, load)
    footage = {name: load(name)[0][-290:] for name in (["highway", "hall"] if data else names)}
    yield speed(footage)
    yield command(next(iter(footage.values())))


def public_clip(data: Path, name: str) -> Clip:
    with av.open(str(data / "video" / f"{name}.mp4")) as container:
        container.streams.video[0].thread_type = "AUTO"
        frames = [frame.to_ndarray(format="bgr24") for frame in container.decode(video=0)]
    truth = np.load(data / "video" / f"{name}.masks.npz")
    return frames, dict(zip(truth["frame"].tolist(), truth["label"], strict=True))


def generated_clip(_: str) -> Clip:
    """Three boxes and their shadows cross a textured scene, whose light dims halfway."""
    rng = np.random.default_rng(0)
    scene = cv2.resize(rng.uniform(60, 200, (30, 40, 3)), (320, 240), interpolation=cv2.INTER_CUBIC)
    frames, labels = [], {}
    for t in range(300):
        image, label = scene.copy(), np.zeros((240, 320), np.int8)
        for lane, colour in enumerate([(20, 20, 160), (235, 235, 235), (30, 30, 30)]):
            top, left = 20 + 70 * lane, t * (2 + lane) % 290
            image[top + 30 : top + 45, left : left + 30] *= 0.7
            image[top : top + 30, left : left + 30] = colour
            label[top : top + 30, left : left + 30] = 1
        image = image * (0.7 if t >= 150 else 1) + rng.normal(0, 2, image.shape)
        frames.append(image.clip(0, 255).astype(np.uint8))
        if t >= 30 and t % 5 == 0:
            labels[t] = label
    return frames, labels


def tidied(mask: np.ndarray) -> np.ndarray:
    return cv2.morphologyEx(cv2.medianBlur(mask, 5), cv2.MORPH_CLOSE, np.ones((5, 5), np.uint8))


def f_measures(clip: Clip, subtractor: object, *readings: Callable) -> list[float]:
    """One F-measure for each way of reading a mask."""
    frames, labels = clip
    hits, errors = np.zeros((2, len(readings)))
    for t, frame in enumerate(frames[: max(labels) + 1]):
        mask = subtractor.apply(frame)
        for k, reading in enumerate(readings if t in labels else ()):
            found = reading(mask)
            hits[k] += np.count_nonzero(found & (labels[t] == 1))
            errors[k] += np.count_nonzero((found != labels[t]) & (labels[t] >= 0))
    return (2 * hits / (2 * hits + errors)).tolist()


def accuracy(names: list[str], load: Callable[[str], Clip]) -> Table:
    table = Table(
        "Finding objects: F-measure",
        "Every frame is given once, in order, to each subtractor at its defaults; a clip's "
        "labelled pixels are pooled. Bare OpenCV counts shadows as background. Tidied OpenCV "
        "counts them as foreground, which scores better, and adds a 5×5 median and closing. "
        "driftspan's defaults were chosen with the public clips in view.",
        ["Clip", "driftspan", *(f"{peer}{how}" for peer in PEERS for how in ("", ", tidied"))],
    )
    bare, tidy = (lambda mask: mask == 255), (lambda mask: tidied(mask) > 0)
    cv2.setNumThreads(2)
    for name in names:
        clip = load(name)
        scores = f_measures(clip, BackgroundSubtractor(), bare)
        for create in PEERS.values():
            scores += f_measures(clip, create(), bare, tidy)
        table.add(name, *scores)
    table.add("mean", *np.mean([row[1:] for row in table.rows], axis=0).tolist())
    return table


def resized(frames: list[np.ndarray], size: tuple[int, int]) -> list[np.ndarray]:
    return [cv2.resize(frame, size, interpolation=cv2.INTER_CUBIC) for frame in frames]


def apply_all(create: Callable[[], object], frames: list[np.ndarray]) -> None:
    subtractor = create()
    for frame in frames:
        subtractor.apply(frame)


def speed(footage: dict[str, list[np.ndarray]]) -> Table:
    table = Table(
        "`apply`: frames a second",
        "Colour footage resized to each size, and a new subtractor for each run, so warm-up is "
        "included. driftspan returns a cleaned mask; MOG2 is its bare `apply`.",
        ["Clip", "Size", "Frames", "Threads", "driftspan", "MOG2", "Ratio"],
    )
    sizes = {(160, 120): 290, (320, 240): 290, (768, 576): 80, (1920, 1080): 40}
    for name, original in footage.items():
        for size, count in sizes.items():
            frames = resized(original[-count:], size)
            for n_threads in (1, 2):
                cv2.setNumThreads(n_threads)
                ours, theirs = race(
                    partial(apply_all, partial(BackgroundSubtractor, n_threads=n_threads), frames),
                    partial(apply_all, PEERS["MOG2"], frames),
                    repeats=3 if size[0] < 700 else 1,
                )
                shown = "×".join(map(str, size))
                table.add(
                    name, shown, count, n_threads, count / ours, count / theirs, theirs / ours
                )
    return table


def write_h264(path: Path, frames: list[np.ndarray], n_rounds: int) -> None:
    """Encode frames once, and repeat their packets."""
    with av.open(str(path), "w") as container:
        stream = container.add_stream("libx264", 30, {"preset": "veryfast", "bf": "0"})
        stream.height, stream.width = frames[0].shape[:2]
        pictures = (av.VideoFrame.from_ndarray(frame, "bgr24") for frame in frames)
        packets = [p for picture in pictures for p in stream.encode(picture)] + stream.encode(None)
        for index, original in enumerate(packets * n_rounds):
            packet = av.Packet(bytes(original))
            packet.stream, packet.time_base = stream, original.time_base
            packet.pts = packet.dts = index
            packet.is_keyframe = original.is_keyframe
            container.mux(packet)


def command(frames: list[np.ndarray]) -> Table:
    table = Table(
        "`driftspan video`",
        "The whole process on an H.264 file, with start-up, decoding, masks.mkv, events and the "
        "report, on all cores. Memory is the peak resident size, sampled every 20 ms.",
        ["Size", "Frames", "Overlay", "Seconds", "Frames a second", "Memory (MB)"],
    )
    cases = [((320, 240), 10, True), *(((1920, 1080), *c) for c in [(2, 0), (8, 0), (2, 1)])]
    with tempfile.TemporaryDirectory() as folder:
        for size, n_rounds, overlay in cases:
            clip = Path(folder, f"{size[0]}-{n_rounds}.mp4")
            if not clip.exists():
                write_h264(clip, resized(frames[-100:], size), n_rounds)
            flag = "--overlay" if overlay else "--no-overlay"
            arguments = clip, "-o", Path(folder, "out"), "--force", flag
            seconds, megabytes = watch_process([*DRIFTSPAN, "video", *arguments])
            count, shown = 100 * n_rounds, "×".join(map(str, size))
            table.add(shown, count, "on" if overlay else "off", seconds, count / seconds, megabytes)
    return table
