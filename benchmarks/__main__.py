"""Run the suites and print Markdown. A suite is a module with `run(data) -> tables`."""

import argparse
import pkgutil
from importlib import import_module
from pathlib import Path

from threadpoolctl import threadpool_limits

SUITES = [
    module.name
    for module in pkgutil.iter_modules([str(Path(__file__).parent)])
    if not module.name.startswith("_")
]


def main() -> None:
    parser = argparse.ArgumentParser(prog="python -m benchmarks", description=__doc__)
    parser.add_argument("suites", nargs="*", help=f"any of {', '.join(SUITES)}; default: all")
    parser.add_argument("--data", type=Path, help="folder of public recordings")
    options = parser.parse_args()
    if unknown := set(options.suites) - set(SUITES):
        parser.error(f"no such suite: {', '.join(sorted(unknown))}")
    for name in options.suites or SUITES:
        suite = import_module(f"benchmarks.{name}")
        print(f"## {suite.__doc__.splitlines()[0].rstrip('.')}\n", flush=True)
        with threadpool_limits(1):
            for table in suite.run(options.data):
                print(table.markdown(), flush=True)


if __name__ == "__main__":
    main()
