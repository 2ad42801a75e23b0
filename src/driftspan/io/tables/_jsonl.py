"""JSON Lines: one object, or one array, for each row."""

import json
from collections.abc import Generator, Iterator
from itertools import islice
from typing import Any

import polars as pl

from driftspan.errors import InputError
from driftspan.io.tables._cells import Numbers, block_from_rows, tidy_labels
from driftspan.io.tables._text import Text
from driftspan.io.tables._types import Block, Format, Reader, TableOptions, block_rows, line_range

_FEW_ROWS = 40
_HEAD_CELLS = 40_000


class _Number(str):
    """A JSON number, kept as it was written."""


_DECODER = json.JSONDecoder(parse_float=_Number, parse_int=_Number, parse_constant=_Number)


class JsonLinesReader(Reader):
    def __init__(self, text: Text, options: TableOptions) -> None:
        super().__init__(text.name, options)
        self._text = text
        self.numbers = Numbers(self.name, options.decimal or ".", options.missing)
        first_values: dict[str, str] = {}
        cells = 0
        for record in (self._record(*line) for line in text.lines() if line[1].strip()):
            first_values |= {
                key: value for key, value in record.items() if not first_values.get(key)
            }
            self.check_width(len(first_values))
            cells += len(record) + 1
            if text.live or cells > _HEAD_CELLS:
                break
        # A key that the first rows lack can be announced by an option.
        self.names = list(dict.fromkeys([*first_values, *options.sensors, *options.ignore]))
        unquoted = frozenset(k for k, value in first_values.items() if isinstance(value, _Number))
        self.format = Format("jsonl", ".jsonl", compressed=text.compressed, unquoted=unquoted)

    def read(self, sensors: list[str], labels: list[str]) -> Generator[Block, None, None]:
        for first, text in self._text.chunks():
            self.fraction = self._text.fraction
            if block := self._parse_regular(text, first, sensors, labels):
                yield block
                continue
            lines = (line for line in enumerate(text.split("\n"), first) if line[1].strip())
            while batch := list(islice(lines, block_rows(len(self.names)))):
                yield from self._parse_carefully(batch, sensors, labels)

    def _parse_regular(
        self, text: str, first: int, sensors: list[str], labels: list[str]
    ) -> Block | None:
        """Parse a chunk with Polars if each row has just the known keys, with plain values."""
        count = text.count("\n")
        if count < _FEW_ROWS or not sensors or text.count('":') != count * len(self.names):
            return None
        numeric = set(sensors)
        schema = {name: pl.Float64 if name in numeric else pl.String for name in self.names}
        try:
            frame = pl.read_ndjson(text.encode(), schema=schema)
        except pl.exceptions.PolarsError:
            return None
        columns = dict(zip(self.names, frame.get_columns(), strict=True))
        nulls = sum(column.null_count() for column in columns.values())
        if (
            frame.height != count
            or nulls != text.count("null")
            or "true" in text
            or "false" in text
        ):
            return None
        values = pl.DataFrame([columns[name] for name in sensors]).to_numpy(
            order="c", writable=True
        )
        passed = tidy_labels({name: columns[name] for name in labels}, count)
        return Block(self.numbers.blank(values), line_range(first, count), passed)

    def _parse_carefully(
        self, lines: list[tuple[int, str]], sensors: list[str], labels: list[str]
    ) -> Iterator[Block]:
        known = set(self.names)
        rows, fault = [], None
        try:
            for number, line in lines:
                record = self._record(number, line)
                if not known.issuperset(record):
                    key = next(key for key in record if key not in known)
                    raise InputError(
                        f"{self.name}, line {number}: the key {key!r} is not in the first rows. "
                        "Announce it with --sensor or --ignore."
                    )
                rows.append([record.get(name, "") for name in self.names])
        except InputError as error:
            fault = error
        if rows:
            places = [number for number, _ in lines[: len(rows)]]
            yield block_from_rows(rows, places, self.names, sensors, labels, self.numbers)
        if fault:
            raise fault

    def _record(self, number: int, line: str) -> dict[str, str]:
        try:
            record = _DECODER.decode(line)
            if isinstance(record, list) and not any(isinstance(item, dict) for item in record):
                record = {f"column_{position}": item for position, item in enumerate(record, 1)}
            if isinstance(record, dict):
                return _flatten(record, "", {})
            cause = "another kind of value"
        except (json.JSONDecodeError, RecursionError) as error:
            cause = getattr(error, "msg", "nested too deeply")
        raise InputError(
            f"{self.name}, line {number}: expected one JSON object on each line ({cause})."
        )


def _flatten(record: dict[Any, Any], prefix: str, cells: dict[str, str]) -> dict[str, str]:
    for key, value in record.items():
        if isinstance(value, str):
            cells[f"{prefix}{key}"] = value
        elif isinstance(value, dict | list):
            members = value if isinstance(value, dict) else dict(enumerate(value, 1))
            _flatten(members, f"{prefix}{key}.", cells)
        else:
            cells[f"{prefix}{key}"] = "" if value is None else json.dumps(value)
    return cells
