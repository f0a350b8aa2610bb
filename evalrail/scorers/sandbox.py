"""Running a model's code where it can do no harm."""

import errno
import json
import os
import platform
import secrets
import shutil
import signal
import struct
import subprocess
import sys
import tempfile
import threading
import time
from functools import cache
from pathlib import Path
from typing import IO, Any

from evalrail.errors import InputError

# Shards are graded side by side. Code that had to share a core could run out of time unfairly.
CORES = len(os.sched_getaffinity(0)) if sys.platform == "linux" else os.cpu_count() or 1
_slots = threading.Semaphore(CORES)

# The runner keeps the time limit itself. This covers a slow start, and code that disarms it.
_GRACE = 20
_REPORT_LIMIT = 2**26
_OR_A_COMMAND = (
    "or give the scorer a `sandbox` command that ends in Python, such as "
    "[docker, run, --rm, -i, --network=none, --pids-limit=64, 'python:3.12', python]."
)

# For each processor: its number in a seccomp filter, then those of clone and of the system calls
# that are refused outright (fork, vfork and unshare).
_SYSTEM_CALLS = {"x86_64": (0xC000003E, 56, [57, 58, 272]), "aarch64": (0xC00000B7, 220, [97])}
_CLONE3, _CLONE_THREAD = 435, 0x10000


def _one_process() -> bytes:
    """Return a seccomp filter that allows threads but no new process.

    The usual limit on processes does not bind root, which is who runs most CI jobs. A single
    process also makes the limit on memory a limit on the whole.
    """
    processor, clone, refused = _SYSTEM_CALLS[platform.machine()]
    load, equal, at_least, has_bit, finish = 0x20, 0x15, 0x35, 0x45, 0x06
    allow, deny = (finish, 0, 0, 0x7FFF0000), (finish, 0, 0, 0x50000 | errno.EPERM)
    steps = [(load, 0, 0, 4), (equal, 1, 0, processor), deny, (load, 0, 0, 0)]
    # The x32 calls are the same ones under other numbers.
    steps += [(at_least, 0, 1, 0x40000000), deny]
    for call in refused:
        steps += [(equal, 0, 1, call), deny]
    # A filter cannot read clone3's flags. Told that it does not exist, libc uses clone.
    steps += [(equal, 0, 1, _CLONE3), (finish, 0, 0, 0x50000 | errno.ENOSYS)]
    steps += [(equal, 0, 3, clone), (load, 0, 0, 16), (has_bit, 1, 0, _CLONE_THREAD), deny, allow]
    return b"".join(struct.pack("HBBI", *step) for step in steps)


def _bubblewrap(seccomp: int) -> list[str]:
    if not (bwrap := shutil.which("bwrap")) or platform.machine() not in _SYSTEM_CALLS:
        raise InputError(
            "it runs a model's code, which needs a sandbox. On Linux, install bubblewrap "
            f"(apt install bubblewrap), {_OR_A_COMMAND}"
        )
    python = str(Path(getattr(sys, "_base_executable", sys.executable)).resolve())
    # Only libraries are shown, since the rest of /usr can hold a user's files.
    shown = ["/usr/lib", "/usr/lib64", "/lib", "/lib64", "/etc/ld.so.cache", "/usr/share/zoneinfo"]
    shown += [python, *(str(Path(python).parents[1] / name) for name in ("lib", "lib64"))]
    return [
        *(bwrap, "--unshare-all", "--die-with-parent", "--new-session", "--cap-drop", "ALL"),
        *("--dev", "/dev", "--size", str(2**27), "--tmpfs", "/tmp", "--chdir", "/tmp"),
        *(part for path in dict.fromkeys(shown) for part in ("--ro-bind-try", path, path)),
        *("--remount-ro", "/dev", "--remount-ro", "/", "--seccomp", str(seccomp), "--clearenv"),
        *("--setenv", "PYTHONHASHSEED", "0", "--setenv", "MALLOC_ARENA_MAX", "1"),
        *(python, "-S", "-X", "utf8"),
    ]


@cache
def _runner() -> str:
    return Path(__file__).with_name("runner.py").read_text("utf-8")


def run(job: dict[str, Any], command: list[str] | None) -> dict[str, Any]:
    """Return a job's `result` or `failure`. Raises InputError if the sandbox is at fault."""
    token = secrets.token_hex()
    with _slots, tempfile.TemporaryFile() as report, tempfile.TemporaryFile() as complaints:
        began = time.monotonic()
        _launch(job | {"token": token}, command, report, complaints)
        late = time.monotonic() - began >= job["timeout"]
        report.seek(0)
        complaints.seek(0)
        said = report.read(_REPORT_LIMIT).decode(errors="replace")
        complaint = complaints.read(500).decode(errors="replace").strip()
    if "started" not in said:
        mend = "Check `sandbox`." if command else f"Allow user namespaces, {_OR_A_COMMAND}"
        raise InputError(f"the sandbox did not start ({complaint or 'it said nothing'}). {mend}")
    if token in said:
        return dict(json.loads(said.partition(token)[2].partition("\n")[0]))
    if late:
        return {"failure": f"the code ran for more than {job['timeout']:g} seconds"}
    return {"failure": "the code exited before the test was over"}


def _launch(job: dict[str, Any], command: list[str] | None, out: IO[bytes], err: IO[bytes]) -> None:
    with tempfile.TemporaryFile() as seccomp:
        start = command or _bubblewrap(seccomp.fileno())
        if not command:
            seccomp.write(_one_process())
            seccomp.seek(0)
        try:
            process = subprocess.Popen(
                [*start, "-c", _runner()],
                stdin=subprocess.PIPE,
                stdout=out,
                stderr=err,
                pass_fds=() if command else (seccomp.fileno(),),
                env=None if command else {},
                start_new_session=True,
            )
        except OSError as error:
            raise InputError(f'"{start[0]}": {error.strerror}. Check `sandbox`.') from None
    with process:
        try:
            process.communicate(json.dumps(job).encode(), job["timeout"] + _GRACE)
        except subprocess.TimeoutExpired:
            os.killpg(process.pid, signal.SIGKILL)
