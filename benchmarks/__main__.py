"""Run every benchmark, one after another, and print the rows of docs/performance.md."""

import os
import subprocess
import sys

names = ["running", "rescoring", "reading", "reports", "webhooks"]
if os.environ.get("EVALRAIL_PUBLIC_DATA"):
    names.append("scorers")
for name in names:
    print(f"\n## {name}\n", flush=True)
    subprocess.run([sys.executable, "-m", f"benchmarks.{name}"], check=False)
