import io
import sys
from typing import NamedTuple

import pytest

from driftspan.io.tables import Block, Layout, TableFile, TableOptions


class Table(NamedTuple):
    layout: Layout
    block: Block


@pytest.fixture
def read(tmp_path, monkeypatch):
    """Read text or bytes as a table. `read.account` then says what became of its lines."""

    def run(content, pipe=False, **options):
        data = content.encode() if isinstance(content, str) else content
        (tmp_path / "table.csv").write_bytes(data)
        monkeypatch.setattr(sys, "stdin", io.TextIOWrapper(io.BufferedReader(io.BytesIO(data))))
        table = TableFile("-" if pipe else tmp_path / "table.csv", TableOptions(**options))
        result = Table(table.open(), Block.concatenate(list(table.blocks())))
        run.account = account = table.report()
        assert account.lines == account.used + account.skipped.total()
        if not result.layout.is_long:
            assert account.used == len(result.block)
        return result

    return run
