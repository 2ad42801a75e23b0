"""Video files, folders of images, streams and pipes to frames, and frames to video files."""

from driftspan.errors import import_extra

import_extra("av", "video")
import_extra("cv2", "video")

from driftspan.io.video._decode import Frame, read_image  # noqa: E402
from driftspan.io.video._sources import Source, SourceOptions, open_source  # noqa: E402
from driftspan.io.video._write import VideoWriter, encode_image, join_videos  # noqa: E402

__all__ = [
    "Frame",
    "Source",
    "SourceOptions",
    "VideoWriter",
    "encode_image",
    "join_videos",
    "open_source",
    "read_image",
]
