"""Cut stretches of a recording into MP4 files that a browser plays."""

from collections import deque
from collections.abc import Sequence
from contextlib import ExitStack, closing, suppress
from pathlib import Path
from typing import Any, NamedTuple

import av

from driftspan._files import replacing
from driftspan.errors import InputError
from driftspan.io.video._decode import open_container, video_stream
from driftspan.io.video._sources import FileSource, Source
from driftspan.io.video._write import Stretch, VideoWriter, create_container

# What every browser decodes.
_PLAYABLE_VIDEO = {("h264", "yuv420p"), ("h264", "yuvj420p"), ("vp9", "yuv420p")}
_PLAYABLE_AUDIO = ("aac", "mp3", "opus")


class Clip(NamedTuple):
    """A file to write, and its stretch in the source's times."""

    path: Path
    start_s: float
    end_s: float


def cut_clips(source: Source, clips: Sequence[Clip]) -> None:
    """Write clips of a source that has been read, in one more pass over it.

    Packets are copied if a browser can play them and their times are sound. Otherwise the frames
    are encoded anew, without sound.
    """
    waiting = sorted(clips, key=lambda clip: clip.start_s)
    if waiting and isinstance(source, FileSource) and source.first_stamp is not None:
        with suppress(av.FFmpegError):
            waiting = _copy(source, source.first_stamp, waiting)
    if waiting:
        _encode(source, waiting)


class _Copy(ExitStack):
    """An open clip that takes packets.

    Those from the keyframe before its start get negative times, which players decode and skip.
    """

    def __init__(self, clip: Clip, streams: list[Any], first_stamp: float) -> None:
        super().__init__()
        self.clip = clip
        self._zero_s = first_stamp + clip.start_s
        path = self.enter_context(replacing(clip.path, durable=False))
        self._container = self.enter_context(create_container(path, "mp4"))
        self._streams = {s.index: self._container.add_stream_from_template(s) for s in streams}

    def add(self, packet: Any) -> None:
        twin, zero = av.Packet(bytes(packet)), round(self._zero_s / packet.time_base)
        twin.stream, twin.time_base = self._streams[packet.stream.index], packet.time_base
        twin.pts, twin.dts = packet.pts - zero, None if packet.dts is None else packet.dts - zero
        twin.duration, twin.is_keyframe = packet.duration, packet.is_keyframe
        self._container.mux(twin)


def _copy(source: FileSource, first_stamp: float, clips: list[Clip]) -> list[Clip]:
    """Return the clips that could not be copied."""
    if source.options.raw:
        return clips
    with open_container(f"file:{source.path}") as container, ExitStack() as stack:
        video = video_stream(container, source.name)
        if (video.codec_context.name, video.codec_context.pix_fmt) not in _PLAYABLE_VIDEO:
            return clips
        sounds = [s for s in container.streams.audio if s.codec_context]
        streams = [
            video,
            *[s for s in sounds if s.cctx.codec.canonical_name in _PLAYABLE_AUDIO][:1],
        ]
        waiting, copies = deque(clips), list[_Copy]()
        since_keyframe: list[Any] = []
        packet: Any
        for packet in container.demux(*streams):
            if not packet.size:
                continue
            if packet.pts is None:
                return clips
            if packet.stream is video:
                time_s = float(packet.pts * packet.time_base) - first_stamp
                # A keyframe after a clip's start is too late for it, so clips open first.
                while waiting and since_keyframe and time_s > waiting[0].start_s:
                    copies.append(_Copy(waiting.popleft(), streams, first_stamp))
                    stack.enter_context(copies[-1])
                    for earlier in since_keyframe:
                        copies[-1].add(earlier)
                if packet.is_keyframe:
                    since_keyframe = [packet]
                # Frames that are shown before the end may be stored after one that is not.
                stored_s = float((packet.dts or 0) * packet.time_base) - first_stamp
                for copy in [copy for copy in copies if stored_s > copy.clip.end_s]:
                    copies.remove(copy)
                    copy.close()
            if since_keyframe and since_keyframe[-1] is not packet:
                since_keyframe.append(packet)
            for copy in copies:
                copy.add(packet)
            if not (waiting or copies):
                break
    return list(waiting)


def _encode(source: Source, clips: list[Clip]) -> None:
    waiting, visible = deque(clips), Stretch()
    writers: dict[Clip, tuple[VideoWriter, int, ExitStack]] = {}
    shape, last_ms = None, -1
    # Whatever ended the first reading early ends this one too, and has been reported.
    with ExitStack() as stack, closing(source.timed_pictures()) as pictures, suppress(InputError):
        for picture, time_s in pictures:
            for clip in [clip for clip in writers if time_s > clip.end_s]:
                writers.pop(clip)[2].close()
            while waiting and time_s >= waiting[0].start_s:
                clip, own = waiting.popleft(), stack.enter_context(ExitStack())
                path = own.enter_context(replacing(clip.path, durable=False))
                writer = own.enter_context(closing(VideoWriter(path, source.frame_rate, "mp4")))
                writers[clip] = writer, round(1000 * time_s), own
            if not (waiting or writers):
                break
            if writers:
                image = visible(picture.render())
                if image.shape != (shape := shape or image.shape):
                    break
                last_ms = max(last_ms + 1, round(1000 * time_s))
                for writer, first_ms, _ in writers.values():
                    writer.write(image.view, last_ms - first_ms)
