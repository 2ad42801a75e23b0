"""`driftspan video`."""

from dataclasses import asdict
from functools import partial
from pathlib import Path
from typing import Annotated, Any

from typer import Argument, Option

from driftspan.cli._execute import execute, execute_many
from driftspan.cli._options import EventFlags, Freeze
from driftspan.errors import InputError

# Traffic crosses a part of the picture in shorter bursts than it does the whole.
_WATCHING_GAP_S = 2.0


def command(
    inputs: Annotated[
        list[str],
        Argument(
            metavar="INPUT...",
            help="Video files or folders of them, a folder of numbered images, or a stream's URL; "
            "- reads a pipe.",
        ),
    ],
    flags: EventFlags,
    clips: Annotated[
        bool, Option("--clips", help="Write each motion event as a video of its own.")
    ] = False,
    clip_margin_s: Annotated[
        float, Option(metavar="SECONDS", help="What a clip shows before and after its event.")
    ] = 2.0,
    watch_polygon: Annotated[
        list[str] | None,
        Option(metavar="'X,Y X,Y X,Y'", help="Report only what is inside; may be repeated."),
    ] = None,
    sensitivity: Annotated[
        float | None,
        Option(metavar="FACTOR", help="Above 1 finds fainter objects; below, fewer. Default: 1."),
    ] = None,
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
        int | None, Option(metavar="N", help="Drop smaller objects. Default: by size.")
    ] = None,
    cell_px: Annotated[
        int | None, Option(metavar="N", help="Side of the model's cells; 1 keeps all detail.")
    ] = None,
    gap_s: Annotated[
        float | None,
        Option(
            metavar="SECONDS",
            help="A longer pause in motion ends an event. Default: 1; 2 with --watch-polygon.",
        ),
    ] = None,
    min_event_s: Annotated[
        float | None, Option(metavar="SECONDS", help="Shorter motion is no event. Default: 0.")
    ] = None,
    method: Annotated[
        str | None,
        Option(metavar="NAME", help="A tracker as the background model, as for driftspan track."),
    ] = None,
    rank: Annotated[int, Option(min=1, metavar="N", help="The rank for --method.")] = 1,
    freeze: Freeze = None,
    masks: Annotated[bool, Option(help="Write masks.mkv.")] = True,
    overlay: Annotated[bool, Option(help="Write overlay.mp4.")] = True,
    overlay_scale: Annotated[
        float, Option(metavar="SHARE", help="The overlay's size, as a share of the frame's.")
    ] = 1.0,
    every: Annotated[
        int | None,
        Option(
            metavar="N",
            help="Use one frame in N. Default: all, but 5 to 8 a second of a large file if "
            "neither masks nor an overlay are written.",
        ),
    ] = None,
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
        int | None,
        Option(metavar="N", help="Give up after N failed connections in a row. Default: never."),
    ] = None,
    threads: Annotated[
        int | None, Option(min=1, metavar="N", help="Most threads for the model. Default: 4.")
    ] = None,
    jobs: Annotated[
        int, Option(min=1, metavar="N", help="Spread the files over N local processes.")
    ] = 1,
    scheduler: Annotated[
        str | None, Option(metavar="ADDRESS", help="Spread the files over this Dask cluster.")
    ] = None,
) -> None:
    """Find moving objects in video from a fixed camera.

    Writes masks.mkv, overlay.mp4, background.png, events.csv and boxes.csv. To turn hours of
    footage into a few clips, add --clips --no-masks --no-overlay. A pipe or URL without -o is
    answered with one JSON line for each frame.
    """
    from driftspan.io.video import SourceOptions, find_recordings, open_source
    from driftspan.jobs import Settings
    from driftspan.jobs.video import VideoJob, VideoResults
    from driftspan.video import BackgroundSubtractor

    skim = every is None and not (masks or overlay)
    reading = SourceOptions(
        frame_rate, 1 if every is None else every, raw, timeout_s, reconnects, skim
    )
    results = VideoResults(
        masks=masks,
        overlay_scale=overlay_scale if overlay else None,
        clip_margin_s=clip_margin_s if clips else None,
        gap_s=_WATCHING_GAP_S if gap_s is None and watch_polygon else gap_s,
        min_event_s=min_event_s,
    )
    options = {
        "tracker": _tracker(method, rank) if method else None,
        "ignore": _region(ignore_mask, ignore_polygon),
        "watch": _polygons("--watch-polygon", watch_polygon),
        "sensitivity": sensitivity,
        "absorb_after_s": absorb_after_s,
        "min_area_px": min_area_px,
        "cell_px": cell_px,
        # In a scan the decoder is the slower part, and has the better use for the cores.
        "n_threads": threads or (1 if skim else None),
    }
    given: dict[str, Any] = {name: value for name, value in options.items() if value is not None}
    BackgroundSubtractor(**given)  # Refuses a bad option before any file is touched.
    make_job = partial(VideoJob, options=given, results=results, freeze=freeze)
    side_inputs = [ignore_mask] if ignore_mask else []
    found = find_recordings(inputs, flags.output)
    if found.is_scan:
        from driftspan.jobs.video_scan import scan

        run = partial(scan, make_job, found, reading, side_inputs, Settings(**asdict(flags)))
        execute_many(run, flags, jobs, scheduler)
    else:
        job = make_job(open_source(found.addresses[0], reading))
        job.inputs += [found.addresses[0], *side_inputs]
        job.notes += found.notes()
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
    return _polygons("--ignore-polygon", polygons)


def _polygons(option: str, texts: list[str] | None) -> list[list[tuple[float, float]]] | None:
    polygons = []
    for text in texts or ():
        try:
            numbers = [float(word) for word in text.replace(",", " ").split()]
            polygons.append(list(zip(numbers[::2], numbers[1::2], strict=True)))
        except ValueError:
            raise InputError(
                f"{option} takes corners in pixels, like '0,0 80,0 80,20'; got {text!r}."
            ) from None
    return polygons or None
