"""Tables as people export them, read in blocks of bounded size.

A `Reader` knows one format and yields cells. `describe` surveys the columns once. A `Stream`
turns the records into rows in order of time, which for a long table means putting them on a grid.
"""

from driftspan.io.tables._account import Account, line_of
from driftspan.io.tables._cells import as_text
from driftspan.io.tables._checksums import checksums, mixed, text_checksums
from driftspan.io.tables._file import TableFile
from driftspan.io.tables._released import readings_by_release
from driftspan.io.tables._times import NAT
from driftspan.io.tables._types import Block, Format, Layout, OpenLine, Source, TableOptions

__all__ = [
    "NAT",
    "Account",
    "Block",
    "Format",
    "Layout",
    "OpenLine",
    "Source",
    "TableFile",
    "TableOptions",
    "as_text",
    "checksums",
    "line_of",
    "mixed",
    "readings_by_release",
    "text_checksums",
]
