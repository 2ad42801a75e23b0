"""`driftspan spectrum`."""

from functools import partial
from pathlib import Path
from typing import Annotated

from typer import Option

from driftspan.cli._execute import execute_tables
from driftspan.cli._options import EventFlags, TableFlags, Tables
from driftspan.errors import InputError, check_number


def command(
    tables: Tables,
    flags: EventFlags,
    table: TableFlags,
    distances: Annotated[
        Path | None,
        Option(metavar="CSV", help="Each receiver's metres from the transmitter, for the power."),
    ] = None,
    path_loss_exponent: Annotated[
        float | None, Option(metavar="N", help="Fitted if left out, where the distances allow it.")
    ] = None,
    reference_distance_m: Annotated[
        float | None, Option(metavar="METRES", help="Where the power is stated. Default: 20.")
    ] = None,
    noise_floor_db: Annotated[
        float | None, Option(metavar="DB", help="What a receiver reports of an idle band.")
    ] = None,
    false_alarm_rate: Annotated[
        float | None,
        Option(metavar="SHARE", help="Share of idle slots that may be called busy. Default: 0.01."),
    ] = None,
    lone_slots: Annotated[
        int | None,
        Option(
            min=1,
            metavar="N",
            help="How long one receiver alone can hold the band busy. Default: 30.",
        ),
    ] = None,
    idle_rows: Annotated[
        str, Option(metavar="FIRST:STOP", help="Rows with the transmitter off; teaches the floor.")
    ] = "0:0",
    known_rows: Annotated[
        str, Option(metavar="FIRST:STOP", help="Rows in which the power is --known-power-db.")
    ] = "0:0",
    known_power_db: Annotated[
        float | None, Option(metavar="DB", help="The power in --known-rows, to calibrate against.")
    ] = None,
) -> None:
    """Fuse many receivers' power reports in dB, one time slot to a row, and expose forgeries.

    Writes decisions.csv, spells.csv and receivers.csv.
    """
    from driftspan.jobs.spectrum import Fusion, SpectrumJob

    options = {
        "path_loss_exponent": path_loss_exponent,
        "reference_distance_m": reference_distance_m,
        "noise_floor_db": noise_floor_db,
        "false_alarm_rate": false_alarm_rate,
        "lone_slots": lone_slots,
    }
    given = {name: value for name, value in options.items() if value is not None}
    known = _span("--known-rows", known_rows)
    if bool(known) != (known_power_db is not None):
        raise InputError("--known-rows and --known-power-db go together.")
    power = check_number("--known-power-db", known_power_db or 0, -500, 500)
    table_of_distances = distances.absolute() if distances else None
    fusion = Fusion(table_of_distances, given, _span("--idle-rows", idle_rows), known, power)
    execute_tables(partial(SpectrumJob, fusion=fusion), tables, flags, table)


def _span(option: str, text: str) -> range:
    first, _, stop = text.partition(":")
    if not (first.isdecimal() and stop.isdecimal() and int(first) <= int(stop)):
        raise InputError(f"{option} must be like 0:100, for rows 0 to 99; got {text!r}.")
    return range(int(first), int(stop))
