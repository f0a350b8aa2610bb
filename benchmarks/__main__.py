"""Measure, and rewrite the tables of docs/performance.md: `python -m benchmarks [NAME...]`."""

import re
import subprocess
import sys
from pathlib import Path

PAGE = Path(__file__).parent.parent / "docs" / "performance.md"
# Each table stands under a comment that names the benchmark that prints its rows.
TABLE = re.compile(r"<!-- benchmarks\.(\w+) -->\n(?:\|.*\n)*")
HEAD = "| Workload | Measured | Target | |\n|---|---|---|---|\n"


def measure(name: str) -> str:
    print(f"\n## {name}\n", flush=True)
    command, rows = [sys.executable, "-m", f"benchmarks.{name}"], ""
    with subprocess.Popen(command, stdout=subprocess.PIPE, text=True) as process:
        for line in process.stdout:
            print(line, end="", flush=True)
            rows += line if line.startswith("|") else ""
    if process.returncode:
        sys.exit(f"benchmarks.{name} failed, so its table is left as it was.")
    return f"<!-- benchmarks.{name} -->\n{HEAD}{rows}"


known = TABLE.findall(PAGE.read_text())
if unknown := set(sys.argv[1:]) - set(known):
    sys.exit(f"There is no benchmark {', '.join(unknown)}. There are: {', '.join(known)}.")
for name in sys.argv[1:] or known:
    table, page = measure(name), PAGE.read_text()
    [old] = (found for found in TABLE.finditer(page) if found[1] == name)
    PAGE.write_text(page[: old.start()] + table + page[old.end() :])
