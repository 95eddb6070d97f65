"""Running the program within a small allowance of memory and CPU time."""

import resource
import subprocess

from processes import IS_SANITIZED, PATIENCE, PROGRAM

MEMORY_BYTES = 512 << 20
CPU_SECONDS = 20


def cap_process(pid=0):
    # A sanitizer reserves terabytes of addresses, and is many times slower.
    if not IS_SANITIZED:
        resource.prlimit(pid, resource.RLIMIT_AS, (MEMORY_BYTES, MEMORY_BYTES))
        resource.prlimit(pid, resource.RLIMIT_CPU, (CPU_SECONDS, CPU_SECONDS))


def capped(folder, *arguments):
    return subprocess.run(
        [PROGRAM, *arguments],
        cwd=folder,
        preexec_fn=cap_process,
        capture_output=True,
        text=True,
        timeout=PATIENCE,
    )
