"""Tables as people export them, read in blocks of bounded size."""

from driftspan.io.tables._cells import as_text
from driftspan.io.tables._file import TableFile
from driftspan.io.tables._types import Block, Format, Layout, Source, TableOptions

__all__ = ["Block", "Format", "Layout", "Source", "TableFile", "TableOptions", "as_text"]
