"""`driftspan doa`."""

from pathlib import Path
from typing import Annotated

from typer import Argument, Option

from driftspan.cli._execute import execute
from driftspan.cli._options import EventFlags, Freeze


def command(
    address: Annotated[
        str,
        Argument(
            metavar="RECORDING",
            help="Multichannel WAV or FLAC, SigMF, NPY, or bare samples; - reads a pipe.",
        ),
    ],
    array: Annotated[
        Path, Option(metavar="CSV", help="The sensors' x,y or x,y,z in metres, in channel order.")
    ],
    flags: EventFlags,
    sources: Annotated[
        int | None, Option(min=1, metavar="K", help="How many there are. Default: estimated.")
    ] = None,
    max_sources: Annotated[
        int | None, Option(min=1, metavar="K", help="The most to estimate. Default: up to 6.")
    ] = None,
    compass: Annotated[bool, Option("--compass", help="Give angles clockwise from +y.")] = False,
    separate: Annotated[
        bool, Option("--separate", help="Write each source's signal, as WAV or SigMF.")
    ] = False,
    calibrate: Annotated[
        float | None,
        Option(
            metavar="DEGREES", help="The bearing of the only source; writes gains to array.csv."
        ),
    ] = None,
    sample_type: Annotated[
        str | None, Option(metavar="TYPE", help="Of samples with no header: cu8, ci8, ci16, cf32.")
    ] = None,
    channels: Annotated[
        int | None,
        Option(min=1, metavar="N", help="Of samples with no header. Default: the array's."),
    ] = None,
    iq: Annotated[
        bool | None,
        Option(
            "--iq/--snapshots",
            help="Complex samples: search a band for channels, or take each row as a snapshot.",
            show_default="to suit the data",
        ),
    ] = None,
    wave_speed_m_s: Annotated[
        float | None, Option(metavar="SPEED", help="Default: 343 for sound, light's for radio.")
    ] = None,
    sample_rate_hz: Annotated[
        float | None, Option(metavar="HZ", help="In place of the recording's; NPY has none.")
    ] = None,
    band_hz: Annotated[
        tuple[float, float] | None,
        Option(metavar="LOW HIGH", help="Sound: the band to use. Default: to suit the array."),
    ] = None,
    frame_s: Annotated[
        float | None, Option(metavar="SECONDS", help="Sound: a frame. Default: to suit the array.")
    ] = None,
    half_life_s: Annotated[
        float | None, Option(metavar="SECONDS", help="Sound: the memory. Default: 16 frames.")
    ] = None,
    carrier_hz: Annotated[
        float | None, Option(metavar="HZ", help="Radio: the carrier. Default: SigMF's own.")
    ] = None,
    resolution_hz: Annotated[
        float | None, Option(metavar="HZ", help="IQ: the width of a bin. Default: about 2500.")
    ] = None,
    half_life: Annotated[
        float | None, Option(metavar="SNAPSHOTS", help="Snapshots: the memory. Default: 14.")
    ] = None,
    smoothing: Annotated[
        bool, Option("--smoothing", help="Snapshots: separate echoes, on an evenly spaced line.")
    ] = False,
    keep_bursts: Annotated[
        bool, Option("--keep-bursts", help="Snapshots: intermittent signals are sources too.")
    ] = False,
    elevation_deg: Annotated[
        float | None, Option(metavar="DEGREES", help="Radio: the sources' elevation, if known.")
    ] = None,
    every: Annotated[int, Option(min=1, metavar="N", help="Write one row in N.")] = 1,
    freeze: Freeze = None,
) -> None:
    """Track the directions of sound or radio sources.

    Writes sources.csv, azimuth_deg in summary.json and, for sound and snapshots, directions.csv.
    Angles are counter-clockwise from +x, or from broadside if the sensors lie on a line. A pipe
    without -o is answered with one JSON line for each frame or transmission.
    """
    from driftspan.io.geometry import read_array
    from driftspan.io.recordings import open_recording
    from driftspan.jobs.doa_choice import Request, choose_job

    options = {
        "n_sources": sources,
        "max_sources": max_sources,
        "compass": compass or None,
        "wave_speed_m_s": wave_speed_m_s,
        "band_hz": band_hz,
        "frame_s": frame_s,
        "resolution_hz": resolution_hz,
        "half_life_s": half_life_s,
        "carrier_hz": carrier_hz,
        "half_life": half_life,
        "smoothing": smoothing or None,
        "reject_interferers": False if keep_bursts else None,
        "elevation_deg": elevation_deg,
    }
    given = {name: value for name, value in options.items() if value is not None}
    sensors = read_array(array)
    recording = open_recording(address, sample_type, channels or sensors.n_channels, sample_rate_hz)
    request = Request(sensors, given, sample_rate_hz, every, freeze, separate, calibrate)
    job = choose_job(recording, request, iq, flags.state)
    job.inputs += [address, array]
    execute(job, flags)
