"""`driftspan video`."""

from pathlib import Path
from typing import Annotated, Any

from typer import Argument, Option

from driftspan.cli._execute import execute
from driftspan.cli._options import Freeze, RunFlags
from driftspan.errors import InputError


def command(
    address: Annotated[
        str,
        Argument(
            metavar="INPUT",
            help="A video file, a folder of numbered images, or a stream's URL; - reads a pipe.",
        ),
    ],
    flags: RunFlags,
    ignore_mask: Annotated[
        Path | None,
        Option(metavar="IMAGE", help="A picture of the frame's size: white is ignored."),
    ] = None,
    ignore_polygon: Annotated[
        list[str] | None,
        Option(metavar="'X,Y X,Y X,Y'", help="Ignore what is inside; may be repeated."),
    ] = None,
    absorb_after_s: Annotated[
        float | None,
        Option(metavar="SECONDS", help="When a parked object joins the background. Default: 30."),
    ] = None,
    min_area_px: Annotated[
        int | None, Option(metavar="N", help="Drop smaller objects. Default: six cells.")
    ] = None,
    cell_px: Annotated[
        int | None, Option(metavar="N", help="Side of the model's cells; 1 keeps all detail.")
    ] = None,
    gap_s: Annotated[
        float | None,
        Option(metavar="SECONDS", help="A longer pause in motion ends an event. Default: 1."),
    ] = None,
    method: Annotated[
        str | None,
        Option(metavar="NAME", help="A tracker as the background model, as for driftspan track."),
    ] = None,
    rank: Annotated[int, Option(min=1, metavar="N", help="The rank for --method.")] = 1,
    freeze: Freeze = None,
    overlay: Annotated[bool, Option(help="Write overlay.mp4.")] = True,
    overlay_scale: Annotated[
        float, Option(metavar="SHARE", help="The overlay's size, as a share of the frame's.")
    ] = 1.0,
    every: Annotated[int, Option(metavar="N", help="Use one frame in N.")] = 1,
    frame_rate: Annotated[
        float | None,
        Option(metavar="RATE", help="Frames a second, in place of timestamps. Images: 25."),
    ] = None,
    raw: Annotated[
        str | None,
        Option(metavar="WxH[:FORMAT]", help="Headerless frames, in bgr24 or a format like gray."),
    ] = None,
    timeout_s: Annotated[
        float, Option(metavar="SECONDS", help="Connect again if a URL is silent this long.")
    ] = 10.0,
    reconnects: Annotated[
        int, Option(metavar="N", help="Give up after N failed connections in a row.")
    ] = 5,
    threads: Annotated[
        int | None, Option(min=1, metavar="N", help="Most threads for the model. Default: 4.")
    ] = None,
) -> None:
    """Find moving objects in video from a fixed camera.

    Writes masks.mkv, overlay.mp4, background.png, events.csv and boxes.csv. A pipe or URL
    without -o is answered with one JSON line for each frame.
    """
    from driftspan.io.video import SourceOptions, open_source
    from driftspan.jobs.video import VideoJob

    source = open_source(address, SourceOptions(frame_rate, every, raw, timeout_s, reconnects))
    options = {
        "tracker": _tracker(method, rank) if method else None,
        "ignore": _region(ignore_mask, ignore_polygon),
        "absorb_after_s": absorb_after_s,
        "min_area_px": min_area_px,
        "cell_px": cell_px,
        "n_threads": threads,
    }
    job = VideoJob(
        source,
        {name: value for name, value in options.items() if value is not None},
        overlay_scale=overlay_scale if overlay else None,
        gap_s=gap_s,
        freeze=freeze,
    )
    job.inputs += [address, ignore_mask] if ignore_mask else [address]
    execute(job, flags)


def _tracker(method: str, rank: int) -> Any:
    from driftspan.jobs.track import TrackerChoice

    return TrackerChoice(method.lower()).tracker_class()(rank)


def _region(mask: Path | None, polygons: list[str] | None) -> Any:
    from driftspan.io.video import read_image

    if mask and polygons:
        raise InputError("Give either --ignore-mask or --ignore-polygon, not both.")
    if mask:
        brightness = read_image(mask).max(axis=2)
        if not brightness.any():
            raise InputError(f"{mask} is all black. Paint the parts to ignore white.")
        # Halfway, since JPEG leaves faint specks in the black.
        return brightness > brightness.max() / 2
    return [_polygon(text) for text in polygons] if polygons else None


def _polygon(text: str) -> list[tuple[float, float]]:
    try:
        numbers = [float(word) for word in text.replace(",", " ").split()]
        return list(zip(numbers[::2], numbers[1::2], strict=True))
    except ValueError:
        raise InputError(
            f"--ignore-polygon takes corners in pixels, like '0,0 80,0 80,20'; got {text!r}."
        ) from None
