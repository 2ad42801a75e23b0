"""Run experiments through the runner, and write their pictures, tables and report."""

import logging
from collections.abc import Generator
from importlib import import_module
from pathlib import Path

from driftspan.errors import InputError, check_choice
from driftspan.io.writers import csv_bytes
from driftspan.jobs import Job, Summary
from driftspan.report import Page
from driftspan.reproduce._findings import Claim, Findings, Options, Table

# The lobby comes first, so that a fault in its files shows at once.
EXPERIMENTS = ("lobby", "synthetic", "spectrum", "doa", "grouse", "complexity")

_VERDICTS = {True: "yes", False: "no", None: None}

_log = logging.getLogger("driftspan")


class ReproduceJob(Job[list[str]]):
    """A block is a list of experiments' names. There is no model, and so no state file."""

    command = "reproduce"
    outputs = tuple(
        f"{name}{ending}" for name in EXPERIMENTS for ending in (".csv", "_*.csv", "_*.png")
    )
    unit = "experiments"

    def __init__(self, experiment: str, options: Options) -> None:
        super().__init__(check_choice("EXPERIMENT", experiment, (*EXPERIMENTS, "all")))
        files = [options.video, options.masks]
        if any(files) and experiment not in ("lobby", "all"):
            raise InputError(f"--video and --masks are for lobby and all; got {experiment}.")
        if (any(files) or experiment == "lobby") and not all(files):
            raise InputError(
                "The lobby experiment needs both --video FILE and --masks FILE. The Lobby "
                "sequence does not come with driftspan; docs/reproduce.md describes the files."
            )
        wanted = EXPERIMENTS if experiment == "all" else (experiment,)
        self._skipped = [name for name in wanted if name == "lobby" and not any(files)]
        self._names = [name for name in wanted if name not in self._skipped]
        self._options = options
        self.inputs += [file for file in files if file]
        self._findings: dict[str, Findings] = {}

    def create(self) -> None:
        return None

    def read(self) -> Generator[list[str], None, None]:
        yield from ([name] for name in self._names)

    def fraction(self) -> float:
        return self.position / len(self._names)

    def step(self, block: list[str]) -> None:
        for name in block:
            _log.info(f"Running {name}.")
            self._findings[name] = import_module(f"driftspan.reproduce.{name}").run(self._options)

    def finish(self) -> None:
        for name, findings in self._findings.items():
            tables = {f"{name}_{key}": table for key, table in findings.tables.items()}
            for stem, table in {name: _claims_table(findings), **tables}.items():
                columns = dict(zip(table.columns, zip(*table.rows, strict=True), strict=True))
                self.parts.whole(f"{stem}.csv").write_bytes(csv_bytes(columns))
            for key, picture in findings.pictures.items():
                self.parts.whole(f"{name}_{key}.png").write_bytes(picture.png)

    def summarize(self) -> Summary:
        claims = {name: findings.claims for name, findings in self._findings.items()}
        everything = [claim for some in claims.values() for claim in some]
        notes = [f"{name}: {_count(some)}" for name, some in claims.items() if len(claims) > 1]
        return {
            "headline": _count(everything),
            "notes": notes + self._caveats(),
            "quick": self._options.quick,
            "runs": self._options.runs,
            "seed": self._options.seed,
            "skipped": self._skipped,
            "claims": {name: [c._asdict() for c in some] for name, some in claims.items()},
        }

    def report(self, page: Page, summary: Summary, folder: Path) -> None:
        for caveat in self._caveats():
            page.text(caveat)
        for findings in self._findings.values():
            page.heading(findings.title, findings.setting)
            _add_table(page, _claims_table(findings))
            for picture in findings.pictures.values():
                page.text(picture.caption)
                page.image(picture.png, picture.caption)
            for table in findings.tables.values():
                _add_table(page, table)

    def _caveats(self) -> list[str]:
        caveats = [f"{name} was skipped: it needs --video and --masks." for name in self._skipped]
        if self._options.quick:
            caveats.append("This was a quick run, so its figures and verdicts are rough.")
        return caveats


def _claims_table(findings: Findings) -> Table:
    rows = [(*claim[:-1], _VERDICTS[claim.reproduced]) for claim in findings.claims]
    caption = "Published against measured. Our own methods and absolute times get no verdict."
    return Table(caption, Claim._fields, rows)


def _add_table(page: Page, table: Table) -> None:
    page.text(table.caption)
    page.table([name.capitalize() for name in table.columns], table.rows)


def _count(claims: list[Claim]) -> str:
    verdicts = [claim.reproduced for claim in claims if claim.reproduced is not None]
    return f"{sum(verdicts)} of {len(verdicts)} published claims reproduced."
