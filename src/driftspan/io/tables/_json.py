"""JSON: one object or array a line, one array of objects, or a Prometheus range query."""

import json
import math
import re
from collections.abc import Iterable, Iterator
from itertools import islice
from typing import Any

import numpy as np
import polars as pl

from driftspan.errors import InputError
from driftspan.io.tables._account import BLANK, DAMAGED, REMARK, Account
from driftspan.io.tables._cells import tidy
from driftspan.io.tables._text import Chunk, Text, count_byte
from driftspan.io.tables._typed import numbers_and_text
from driftspan.io.tables._types import (
    MAX_COLUMNS,
    Cells,
    Format,
    Reader,
    TableOptions,
    block_rows,
    line_range,
    too_wide,
)

MAX_DOCUMENT_CHARACTERS = 100_000_000
"""A document is held in memory whole, at about fifteen times its size."""

_FEW_ROWS = 40
_HEAD_CELLS = 40_000
_REMARKS = r"(?:\s*(?://|#|```).*\n)*\s*"
_DOCUMENT = re.compile(_REMARKS + r'(?P<start>\[\s*[\[{]|\{\s*\n|\{.{0,200}"resultType")')
_LINES = re.compile(_REMARKS + r'(?:\{\s*["}]|\[\s*(?:[-\d"]|null)|.*":.*\}[ \t]*\n)')

Record = dict[str, Any]


class _Number(str):
    """A JSON number as it was spelt, since 1.1 and 1.10 are different labels."""

    __slots__ = ()


_DECODER = json.JSONDecoder(parse_float=_Number, parse_int=_Number, parse_constant=_Number)


def open_json(text: Text, options: TableOptions) -> Reader | None:
    """A reader for the text, if it is JSON."""
    start = ""
    for piece in text.pieces():
        start += piece[:8000].decode(errors="ignore").replace("\0", "")
        if len(start) > 4000 or re.search(r"[^\s\[].*\n", start):
            break
    if found := _DOCUMENT.match(start[:4000]):
        return JsonDocumentReader(text, options, found.start("start"))
    return JsonLinesReader(text, options) if _LINES.match(start[:4000]) else None


class _RecordReader(Reader):
    def _describe(self, records: Iterable[Record], compressed: bool) -> None:
        """Take the columns from the first records."""
        first_values: Record = {}
        for record in records:
            if record.keys() - first_values.keys() or None in first_values.values():
                first_values |= {k: v for k, v in record.items() if first_values.get(k) is None}
            if len(first_values) > MAX_COLUMNS:
                raise too_wide(self.name, len(first_values))
        if not first_values:
            raise InputError(f"{self.name} has no rows; expected one JSON object on each line.")
        # A key that the first rows lack can be announced by an option.
        options = self.options
        is_long = options.value or "value" in first_values
        announced = [*options.ignore, *(() if is_long else options.sensors)]
        self.names = list(dict.fromkeys([*first_values, *announced]))
        typed = frozenset(k for k, v in first_values.items() if isinstance(v, _Number | bool))
        self.format = Format("jsonl", ".jsonl", compressed=compressed, unquoted=typed)

    @staticmethod
    def _cells(
        records: list[Record], lines: list[int], sensors: list[str], labels: list[str]
    ) -> Cells:
        cells = [record.get(name) for record in records for name in sensors]
        numbers = np.array([float(c) if type(c) is _Number else math.nan for c in cells])
        text = None
        if np.isnan(numbers).any():
            words = [None if type(cell) is _Number else _spelt(cell) for cell in cells]
            text = pl.Series(words, dtype=pl.String)
        passed = {
            name: tidy(pl.Series([_spelt(record.get(name)) for record in records], dtype=pl.String))
            for name in labels
        }
        return Cells(np.array(lines), passed, numbers.reshape(len(lines), len(sensors)), text)


class JsonLinesReader(_RecordReader):
    def __init__(self, text: Text, options: TableOptions) -> None:
        super().__init__(text.name, options)
        self.text = text
        head, size, unheard = [], 0, Account()
        for number, line in text.lines():
            if record := self._record(number, line, unheard):
                head.append(record)
            size += len(record or ()) + 1
            if (text.live and head) or size > _HEAD_CELLS:
                break
        self._describe(head, text.compressed)

    def go_on(self, text: Text) -> None:
        self.text, self.name = text, text.name
        if not next(text.chunks(), None):
            raise InputError(f"{self.name} is empty.")

    def read(self, sensors: list[str], labels: list[str], account: Account) -> Iterator[Cells]:
        known = set(self.names)
        for chunk in self.text.chunks():
            self.fraction = self.text.fraction
            account.lines += chunk.n_lines
            if cells := self._parse_regular(chunk, sensors, labels):
                yield cells
                continue
            numbered = enumerate(chunk.lines(), chunk.first)
            while batch := list(islice(numbered, block_rows(len(known)))):
                records, lines = [], []
                for number, line in batch:
                    record = self._record(number, line, account)
                    if record and (known >= record.keys() or self._suits(record, number, account)):
                        records.append(record)
                        lines.append(number)
                if records:
                    yield self._cells(records, lines, sensors, labels)

    def glance(self, labels: list[str]) -> Iterator[Cells]:
        is_flat = not any("." in name or name == "column_1" for name in self.names)
        has_escapes = b"\\" in next(self.text.chunks()).data
        if has_escapes or not is_flat or not all(re.fullmatch(r"[\w @-]+", n) for n in labels):
            yield from super().glance(labels)
            return
        for first, _, data in self.text.chunks():
            lines = pl.read_lines(data).to_series()
            passed = {name: _raw_values(lines, name) for name in labels}
            yield Cells(line_range(first, len(lines)), passed)

    def _suits(self, record: Record, number: int, account: Account) -> bool:
        """Whether a record with a key that the first rows lacked is a row all the same."""
        known = set(self.names)
        if 2 * len(known & record.keys()) <= len(known):
            account.skip(DAMAGED, [number], "its keys are not those of the first rows.")
            return False
        key = next(key for key in record if key not in known)
        where = f"{self.name}, line {number}: the key {key[:80]!r} is not in the first rows"
        if not self.text.live:
            raise InputError(f"{where}. Announce it with --sensor or --ignore.")
        account.note("new key", f"{where}, and is left out. Announce it with --sensor or --ignore.")
        return True

    def _record(self, number: int, line: str, account: Account) -> Record | None:
        has_zeros = "\0" in line
        line = line.rpartition("\0")[2].strip(" \t\ufeff\x1a").removesuffix(",")
        if has_zeros and not line.startswith("{"):
            account.skip_zeros(number)
            return None
        if has_zeros:
            account.note_zeros(number)
        if not line or line.startswith(("//", "#", "```")):
            account.skip(REMARK if line else BLANK, [number])
            return None
        try:
            value = _DECODER.decode(line)
            if isinstance(value, list) and not any(isinstance(item, dict) for item in value):
                value = {f"column_{position}": item for position, item in enumerate(value, 1)}
            if isinstance(value, dict) and (record := _flatten(value, "", {})):
                return record
            cause = "another kind of value"
        except (json.JSONDecodeError, RecursionError) as error:
            cause = getattr(error, "msg", "nested too deeply")
        account.skip(DAMAGED, [number], f"expected one JSON object on each line ({cause}).")
        return None

    def _parse_regular(self, chunk: Chunk, sensors: list[str], labels: list[str]) -> Cells | None:
        """A quicker way to the same result, if each row has just the known keys and types."""
        (first, count, data), typed = chunk, self.format.unquoted
        n_strings = 2 * len(self.names) - len(typed)
        if count < _FEW_ROWS or count_byte(data, '"') != 2 * count * n_strings:
            return None
        if any(word in data for word in (b"\\", b"\0", b"true", b"false")):
            return None
        # Whole numbers are the only ones that Polars gives back as they were spelt.
        schema: dict[str, Any] = {
            name: pl.Float64 if name in typed else pl.String for name in self.names
        }
        schema |= dict.fromkeys(typed.intersection(labels), pl.Int64)
        for name in typed.intersection(labels):
            if re.search(re.escape(name.encode()) + rb'": ?(?!-?[1-9]\d*[,}]|0[,}])', data):
                return None
        try:
            frame = pl.read_ndjson(data, schema=schema)
        except pl.exceptions.PolarsError:
            return None
        columns = dict(zip(self.names, frame.get_columns(), strict=True))
        nulls = sum(column.null_count() for column in columns.values())
        if frame.height != count or (nulls and nulls != data.count(b"null")):
            return None
        passed = {name: tidy(columns[name].cast(pl.String)) for name in labels}
        return Cells(
            line_range(first, count), passed, *numbers_and_text([columns[n] for n in sensors])
        )


class JsonDocumentReader(_RecordReader):
    """Its records stand in for lines."""

    def __init__(self, text: Text, options: TableOptions, start: int) -> None:
        super().__init__(text.name, options)
        pieces, size = [], 0
        for piece in text.pieces():
            pieces.append(piece.decode())
            if (size := size + len(piece)) > MAX_DOCUMENT_CHARACTERS:
                raise InputError(
                    f"{self.name} is one JSON document of over {MAX_DOCUMENT_CHARACTERS:,} "
                    "characters, which is the limit. Save it as JSON Lines or CSV."
                )
        try:
            document = _DECODER.raw_decode(whole := "".join(pieces), start)
            if whole[document[1] :].strip(" \t\n`"):
                raise json.JSONDecodeError("more follows", whole, document[1])
            self._records = list(self._records_of(document[0]))
        except json.JSONDecodeError as error:
            raise InputError(
                f"{self.name}, line {error.lineno}: expected one JSON document, or one object on "
                f"each line ({error.msg})."
            ) from None
        except (RecursionError, LookupError, TypeError, ValueError, AttributeError):
            raise InputError(
                f"{self.name} is JSON, but neither an array of rows nor a Prometheus range query."
            ) from None
        self._describe(self._records, text.compressed)

    def read(self, sensors: list[str], labels: list[str], account: Account) -> Iterator[Cells]:
        for start in range(0, len(self._records), size := block_rows(len(self.names))):
            records = self._records[start : start + size]
            account.lines += len(records)
            self.fraction = account.lines / len(self._records)
            lines = list(range(start + 1, start + 1 + len(records)))
            yield self._cells(records, lines, sensors, labels)

    def _records_of(self, document: Any) -> Iterator[Record]:
        if isinstance(document, dict):
            series = document.get("data", document)["result"]
            renamed = {"time": "label_time", "value": "label_value"}
            metrics = [{renamed.get(k, k): v for k, v in one["metric"].items()} for one in series]
            metrics = [_flatten({"__name__": "value"} | metric, "", {}) for metric in metrics]
            self.tags = tuple(dict.fromkeys(key for metric in metrics for key in metric))
            for metric, one in zip(metrics, series, strict=True):
                for time, value in one["values"]:
                    yield _flatten({"time": time, "value": value}, "", dict(metric))
            return
        for item in document:
            if isinstance(item, list) and any(isinstance(member, dict) for member in item):
                yield from self._records_of(item)
            elif isinstance(item, list):
                yield _flatten({f"column_{j}": cell for j, cell in enumerate(item, 1)}, "", {})
            else:
                yield _flatten(item, "", {})


def _raw_values(lines: pl.Series, key: str) -> pl.Series:
    """The text behind a key in each line."""
    behind = lines.str.split_exact(f'"{key}"', 1).struct.field("field_1").str.head(80)
    return behind.str.extract(r'^\s*:\s*("[^"]*|[^,}\s]*)').str.strip_prefix('"').alias("")


def _flatten(record: dict[Any, Any], prefix: str, cells: Record) -> Record:
    if not (prefix or {dict, list} & set(map(type, record.values()))) and "".join(record).isascii():
        return cells | record
    for key, value in record.items():
        name = f"{prefix}{key}"
        name = name if name.isascii() else _valid(name)
        if type(value) in (dict, list):
            members = value if isinstance(value, dict) else dict(enumerate(value, 1))
            _flatten(members, f"{name}.", cells)
        else:
            cells[name] = value
    return cells


def _spelt(value: Any) -> str | None:
    if type(value) is _Number:
        return str(value)
    if isinstance(value, str):
        return _valid(value).replace("\0", "")
    return None if value is None else json.dumps(value)


def _valid(text: str) -> str:
    """JSON can spell half of a surrogate pair, which is no character."""
    return text.encode(errors="replace").decode()
