"""Video files, folders of images, streams and pipes to frames, and frames to video files."""

from driftspan.errors import import_extra

import_extra("av", "video")

from driftspan.io.video._clips import Clip, cut_clips  # noqa: E402
from driftspan.io.video._decode import Frame, read_image  # noqa: E402
from driftspan.io.video._inputs import Recordings, find_recordings, open_source  # noqa: E402
from driftspan.io.video._sources import Source, SourceOptions  # noqa: E402
from driftspan.io.video._write import Stretch, VideoWriter, encode_image, join_videos  # noqa: E402

__all__ = [
    "Clip",
    "Frame",
    "Recordings",
    "Source",
    "SourceOptions",
    "Stretch",
    "VideoWriter",
    "cut_clips",
    "encode_image",
    "find_recordings",
    "join_videos",
    "open_source",
    "read_image",
]
