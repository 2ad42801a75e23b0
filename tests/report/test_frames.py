import numpy as np
import pytest

from driftspan.report.frames import overlay


def test_the_overlay_tints_and_boxes_objects_and_keeps_its_colours(tmp_path):
    video = pytest.importorskip("driftspan.io.video")
    image, mask = np.full((64, 96, 3), (200, 100, 20), np.uint8), np.zeros((64, 96), np.uint8)
    mask[20:40, 30:60] = 255
    marked = overlay(image, mask, np.array([[30, 20, 30, 20]]))
    assert marked[[5, 30, 20, 39], 45].tolist() == [
        [200, 100, 20],
        [136, 76, 114],
        *[[0, 220, 255]] * 2,
    ]
    assert (image == image[0, 0]).all()

    writer = video.VideoWriter(tmp_path / "overlay.mp4", 25, "mp4")
    writer.write(lambda: marked, 0)
    writer.close()
    played = video.read_image(tmp_path / "overlay.mp4")
    np.testing.assert_allclose(played[[5, 30], 45], marked[[5, 30], 45], atol=6)
