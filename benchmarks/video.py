"""Video."""

import resource
import shutil
import subprocess
import sys
import tempfile
from collections.abc import Callable, Iterator
from functools import partial
from itertools import islice, product
from pathlib import Path

import av
import cv2
import numpy as np

from benchmarks._harness import DRIFTSPAN, Table, race, seconds, watch_process
from driftspan.video import BackgroundSubtractor

CLIPS = ["lobby", "highway", "traffic", "waving_trees", "corridor", "hall", "motorway"]
CLIPS += ["laboratory", "pedestrians", "canoe"]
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
    yield altered(names, load)
    footage = {name: load(name)[0][-290:] for name in (["highway", "hall"] if data else names)}
    native = {name: first_frames(path) for name, path in recordings(data).items()}
    yield speed(footage, native)
    yield command(next(iter(footage.values())))
    yield scan(recordings(data), next(iter(footage.values())))


def public_clip(data: Path, name: str) -> Clip:
    with av.open(str(data / "video" / f"{name}.mp4")) as container:
        container.streams.video[0].thread_type = "AUTO"
        frames = [frame.to_ndarray(format="bgr24") for frame in container.decode(video=0)]
    truth = np.load(data / "video" / f"{name}.masks.npz")
    return frames, dict(zip(truth["frame"].tolist(), truth["label"], strict=True))


def recordings(data: Path | None) -> dict[str, Path]:
    names = ["visitors", "junction", "spider"] if data else []
    return {name: data / "video" / "unlabelled" / f"{name}.mp4" for name in names}


def first_frames(path: Path, count: int = 100) -> list[np.ndarray]:
    with av.open(str(path)) as container:
        return [f.to_ndarray(format="bgr24") for f in islice(container.decode(video=0), count)]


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


def in_grey(clip: Clip) -> Clip:
    return [cv2.cvtColor(frame, cv2.COLOR_BGR2GRAY) for frame in clip[0]], clip[1]


def at_night(clip: Clip, n_streaks: int = 0) -> Clip:
    rng, frames = np.random.default_rng(0), []
    for frame in in_grey(clip)[0]:
        noise = cv2.GaussianBlur(14 * rng.standard_normal(frame.shape, np.float32), (0, 0), 0.8)
        rain = np.zeros_like(frame)
        low, high = (0, 0, 8, 30), (*frame.shape[::-1], 22, 90)
        for x, y, length, shade in rng.integers(low, high, (n_streaks, 4)).tolist():
            cv2.line(rain, (x, y), (x + 3, y + length), shade)
        frames.append((0.15 * frame + 5 + noise + rain).clip(0, 255).astype(np.uint8))
    return frames, clip[1]


def mapped(change: Callable[[np.ndarray], np.ndarray], clip: Clip) -> Clip:
    return list(map(change, clip[0])), {t: change(label) for t, label in clip[1].items()}


def enlarged(clip: Clip) -> Clip:
    size = tuple(round(1.5 * length) for length in clip[0][0].shape[1::-1])
    nearest = partial(cv2.resize, dsize=size, interpolation=cv2.INTER_NEAREST_EXACT)
    return resized(clip[0], size), {t: nearest(label) for t, label in clip[1].items()}


def reordered(order: range, clip: Clip) -> Clip:
    labels = {j: clip[1][t] for j, t in enumerate(order) if t in clip[1] and j >= 30}
    return [clip[0][t] for t in order], labels


def late(clip: Clip) -> Clip:
    first = max(0, sorted(clip[1])[len(clip[1]) // 3] - 40)
    return reordered(range(first, len(clip[0])), clip)


def altered(names: list[str], load: Callable[[str], Clip]) -> Table:
    changes = {
        "Mirrored": partial(mapped, lambda image: image[:, ::-1].copy()),
        "Enlarged": enlarged,
        "Reversed": lambda clip: reordered(range(len(clip[0]))[::-1], clip),
        "Late": late,
        "Grey": in_grey,
        "Night": at_night,
        "Rain": partial(at_night, n_streaks=60),
    }
    table = Table(
        "Altered copies: F-measure",
        "Enlarged is by half. A late copy starts 40 frames before a third of the labels have "
        "passed, mostly with objects in view. Night is grey × 0.15 + 5, plus noise of deviation 14 "
        "blurred by 0.8 pixels, and rain adds 60 bright streaks a frame to that. The last row is "
        "the mean of tidied KNN. The defaults were chosen with the late copies in view, and a few "
        "of the last three kinds.",
        ["Clip", *changes],
    )
    peer = []
    for name in names:
        clip, ours, theirs = load(name), [], []
        for change in changes.values():
            copy = change(clip)
            ours += f_measures(copy, BackgroundSubtractor(), lambda mask: mask == 255)
            theirs += f_measures(copy, PEERS["KNN"](), lambda mask: tidied(mask) > 0)
        table.add(name, *ours)
        peer.append(theirs)
    table.add("mean", *np.mean([row[1:] for row in table.rows], axis=0).tolist())
    table.add("KNN, tidied", *np.mean(peer, axis=0).tolist())
    return table


def resized(frames: list[np.ndarray], size: tuple[int, int]) -> list[np.ndarray]:
    return [cv2.resize(frame, size, interpolation=cv2.INTER_CUBIC) for frame in frames]


def apply_all(create: Callable[[], object], frames: list[np.ndarray]) -> None:
    subtractor = create()
    for frame in frames:
        subtractor.apply(frame)


def speed(footage: dict[str, list[np.ndarray]], native: dict[str, list[np.ndarray]]) -> Table:
    table = Table(
        "`apply`: frames a second",
        "Colour footage, and a new subtractor for each run, so warm-up is included. The two "
        "smallest sizes are resized clips; the public recordings have their own size. driftspan "
        "returns a cleaned mask; MOG2 is its bare `apply`.",
        ["Clip", "Size", "Frames", "Threads", "driftspan", "MOG2", "Ratio"],
    )
    sizes = {(160, 120): 290, (320, 240): 290} | ({} if native else {(1920, 1080): 40})
    cases = [
        (name, resized(frames[-count:], size))
        for name, frames in footage.items()
        for size, count in sizes.items()
    ]
    for (name, frames), n_threads in product([*cases, *native.items()], (1, 2)):
        cv2.setNumThreads(n_threads)
        count, size = len(frames), frames[0].shape[1::-1]
        ours, theirs = race(
            partial(apply_all, partial(BackgroundSubtractor, n_threads=n_threads), frames),
            partial(apply_all, PEERS["MOG2"], frames),
            repeats=3 if size[0] < 700 else 1,
        )
        shown = "×".join(map(str, size))
        table.add(name, shown, count, n_threads, count / ours, count / theirs, theirs / ours)
    return table


def write_h264(path: Path, frames: list[np.ndarray], n_rounds: int) -> None:
    """Encode frames once, and repeat their packets."""
    with av.open(str(path), "w") as container:
        stream = container.add_stream("libx264", 30, {"preset": "veryfast", "bf": "0"})
        stream.cctx.height, stream.cctx.width = frames[0].shape[:2]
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


DECODE = """import av, sys
stream = (container := av.open(sys.argv[1])).streams.video[0]
stream.cctx.thread_type = "AUTO"
for _ in container.decode(stream): pass"""


def looped(source: Path, target: Path, length_s: float) -> Path:
    """Repeat a video's packets until it is about this long."""
    with av.open(str(target), "w") as output, av.open(str(source)) as container:
        original = container.streams.video[0]
        stream = output.add_stream_from_template(original)
        packets = [packet for packet in container.demux(original) if packet.size]
        for turn in range(max(1, round(length_s / (original.duration * original.time_base)))):
            for packet in packets:
                twin, shift = av.Packet(bytes(packet)), turn * original.duration
                twin.pts, twin.dts = packet.pts + shift, packet.dts + shift
                twin.stream, twin.time_base = stream, packet.time_base
                twin.is_keyframe = packet.is_keyframe
                output.mux(twin)
    return target


def cost(command: list[object]) -> tuple[float, float]:
    """A process's seconds on the clock and on the processor."""
    before = resource.getrusage(resource.RUSAGE_CHILDREN)
    wall_s = seconds(
        lambda: subprocess.run(list(map(str, command)), check=True, capture_output=True)
    )
    after = resource.getrusage(resource.RUSAGE_CHILDREN)
    return wall_s, after.ru_utime + after.ru_stime - before.ru_utime - before.ru_stime


def scan(files: dict[str, Path], frames: list[np.ndarray], length_s: float = 120) -> Table:
    table = Table(
        "Scanning a recording",
        "`driftspan video --clips --no-masks --no-overlay`, as a whole process, on each recording "
        "repeated to about two minutes. Decoding is PyAV's, with no conversion of the frames. "
        "DVR-Scan runs at its defaults, if it is on the path, on all but the slowest recording.",
        ["Clip", "Seconds", "Processor (s)", "Decoding (s)", "Ratio", "DVR-Scan (s)", "Speed-up"],
    )
    with tempfile.TemporaryDirectory() as folder:
        if not files:
            files = {"generated": Path(folder, "generated.mp4")}
            write_h264(files["generated"], resized(frames[-100:], (1280, 720)), 1)
        for name, path in files.items():
            clip, out = looped(path, Path(folder, f"long_{name}.mp4"), length_s), Path(folder, name)
            flags = "--clips", "--no-masks", "--no-overlay"
            wall_s, busy_s = cost([*DRIFTSPAN, "video", clip, "-o", out, *flags])
            decoding_s = cost([sys.executable, "-c", DECODE, clip])[1]
            peer = ["–", "–"]
            if name != "spider" and (program := shutil.which("dvr-scan")):
                peer_s = cost([program, "-i", clip, "-d", out / "peer"])[0]
                peer = [peer_s, peer_s / wall_s]
            table.add(name, wall_s, busy_s, decoding_s, busy_s / decoding_s, *peer)
    return table
