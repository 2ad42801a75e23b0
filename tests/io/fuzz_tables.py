"""Fuzz the table reader: only InputError may come out, and every line must be accounted for.

Not part of the test suite. Install atheris, and from the project's root run:

    python -m tests.io.fuzz_tables CORPUS_FOLDER -max_total_time=300 -max_len=1500

Make a test of whatever it finds.
"""

import io
import logging
import sys
import tempfile
import warnings
from pathlib import Path

import atheris
import numpy as np

with atheris.instrument_imports(include=["driftspan"]):
    from driftspan.errors import InputError
    from driftspan.io.tables import TableFile, TableOptions

from tests.io.test_dialects import write
from tests.io.test_tables import FORMS

OPTIONS = [{}, {}, {}, {}, {"decimal": ","}, {"header": False}, {"step": "1h"}, {"header": True}]


def read(data, path):
    """The first byte chooses the options, and between a file and a pipe."""
    choice, data = data[0] if data else 0, data[1:]
    path.write_bytes(data)
    sys.stdin = io.TextIOWrapper(io.BufferedReader(io.BytesIO(data)))
    table = TableFile("-" if choice & 8 else path, TableOptions(**OPTIONS[choice % 8]))
    try:
        width = len(table.open().sensors)
        assert all(block.values.shape == (len(block), width) for block in table.blocks())
    except InputError:
        return
    account = table.report()
    assert account.lines == account.used + account.skipped.total()


if __name__ == "__main__":
    logging.disable()
    warnings.simplefilter("error", RuntimeWarning)
    (corpus := Path(sys.argv[1])).mkdir(exist_ok=True)
    seeds = [form(8) for form in FORMS.values()]
    seeds += [write(np.random.default_rng(seed))[0][:1400] for seed in range(60)]
    for number, seed in enumerate(seeds):
        content = seed.encode() if isinstance(seed, str) else seed
        (corpus / f"seed{number}").write_bytes(bytes([number % 2 * 8]) + content)
    with tempfile.TemporaryDirectory() as folder:
        atheris.Setup(sys.argv, lambda data: read(data, Path(folder, "table.csv")))
        atheris.Fuzz()
