"""Run the examples of a page of the manual, in the current folder."""

import re
import shlex


def blocks(page):
    """Each block of code with its language. Only a worked example's commands can be run."""
    languages = "python|sh" if page.parent.name == "examples" else "python"
    text = page.read_text(encoding="utf-8")
    return re.findall(rf"^```({languages})\n(.*?)^```", text, re.M | re.S)


def run_page(page, cli):
    """`cli` takes the arguments of a driftspan command."""
    namespace = {"__name__": "example"}
    for language, code in blocks(page):
        if language == "python":
            exec(compile(code, page.name, "exec"), namespace)
        else:
            for line in code.splitlines():
                cli(*shlex.split(line.removeprefix("driftspan "), comments=True))
