"""The fusion centre of 0.1.0."""

import numpy as np

from driftspan.state._record import Record
from driftspan.state.format1._dump import Dump, Translator, stream_of


def _center(dump: Dump) -> Record:
    options = dump.pick(
        "distances_m reference_distance_m path_loss_exponent noise_floor_db false_alarm_rate"
    )
    receivers, ring, scalars = (
        dump._state.receivers,
        dump._state.idle_reports,
        dump._state.scalars[0],
    )
    with np.errstate(divide="ignore"):
        floor, gain, calibrated = 10 * np.log10(receivers[[1, 2, 8]])
    scatter = np.full(
        len(gain), scalars["noise_variance"] ** 0.5 if scalars["noise_slots"] else np.nan
    )
    summary = {
        "floor_db": floor,
        "n_idle_reports": np.isfinite(ring).sum(axis=0),
        "noise_db": scatter,
        "gain_db": gain,
        "n_reports": receivers[4],
        "fading_db": scatter,
        "honest_share": receivers[9],
        "calibrated_gain_db": np.where(
            np.isfinite(calibrated), calibrated - scalars["calibration"], np.nan
        ),
        "calibration_weight": float(
            scalars["calibration_weight"] / max(scalars["noise_variance"], 1e-12)
        ),
    }
    return Record(dump.kind, options, stream_of(dump, dump.n_features_in_, float), summary)


TRANSLATORS: dict[str, Translator] = {"spectrum.FusionCenter": _center}
