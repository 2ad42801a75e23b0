"""summary.json and report.html: written at the end, and again and again during a live run."""

import logging
import time
from typing import Any

from driftspan import __version__
from driftspan.io.parts import size_of
from driftspan.jobs import _folder
from driftspan.jobs._folder import REPORT, SUMMARY
from driftspan.jobs._job import Job, Settings, Summary
from driftspan.report import Page

_log = logging.getLogger("driftspan")


class Overview:
    """Of a job's results, which begin at `first_position`; its plots begin at `plots_from`."""

    def __init__(self, job: Job[Any]) -> None:
        self._job = job
        self.first_position = self.plots_from = 0
        self.latest: Summary = {}
        self.refreshed_at = time.monotonic()
        self._shown_position = 0
        self._shown_event: object = None

    @property
    def is_behind(self) -> bool:
        return self._job.position > self._shown_position and self._job.has_results

    @property
    def lacks_an_event(self) -> bool:
        return self._job.latest_event != self._shown_event

    def summary(self) -> Summary:
        job, count = self._job, self._job.position - self.first_position
        summary: Summary = {"command": job.command, "version": __version__, "input": job.name}
        summary[job.unit] = count
        if self.first_position or job.n_known:
            summary[f"{job.unit}_skipped"] = job.n_known or self.first_position
        nothing_new = {"headline": f"The state has already seen all the {job.unit} of this input."}
        return summary | (job.summarize() if count else nothing_new)

    def write(self, summary: Summary, settings: Settings) -> Summary:
        job, output, own = self._job, self._job.parts.output, [SUMMARY, *[REPORT] * settings.report]
        if job.live:
            names = (path.name for path in _folder.existing_results(output, job.outputs))
            current = [name for name in names if name in job.outputs or name in job.parts.names]
            summary["outputs"] = [*current, *own]
        else:
            summary["outputs"] = [*job.parts.finished, *own]
            _folder.remove_superseded(output, job.outputs, summary["outputs"])
        self.latest = _folder.write_summary(output, summary)
        has_plots = job.position > self.plots_from
        if settings.report and (has_plots or not (output / REPORT).exists()):
            page = Page(f"driftspan {job.command}", job.name, summary.get("headline", ""))
            if self.plots_from > self.first_position:
                page.text(
                    f"The plots leave out the first {self.plots_from:,} {job.unit}, which "
                    "another version of driftspan handled."
                )
            if has_plots:
                job.report(page, summary, output)
            _folder.write_report(output, page, settings.shares_script)
        return self.latest

    def refresh(self, settings: Settings) -> int:
        """Write what a live run has so far, and return how many bytes that took."""
        job, output = self._job, self._job.parts.output
        job.flush()
        self._shown_position, self._shown_event = job.position, job.latest_event
        self.refreshed_at = time.monotonic()
        try:
            self.write(self.summary() | {"running": True}, settings)
        except Exception as error:  # The watch matters more than its report.
            _log.warning(f"Could not refresh the report in {output}: {error!r}")
        return sum(size_of(output / name) for name in (SUMMARY, REPORT))
