"""Runs the targets of tests/fuzz. `make test-fuzz` builds them first.

Corpora, logs and findings stay in the cache. To see a finding again, give its file to the target.
"""

import argparse
import hashlib
import os
import re
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

from seeds import LONGEST, SEEDS
from tools.paths import cache_dir

HANG_SECONDS = 30
# The defaults spend most of the time on stack traces, fake stacks and faulting in fresh memory.
SANITIZER = {
    "ASAN_OPTIONS": "malloc_context_size=4:quarantine_size_mb=16:detect_stack_use_after_return=0"
}


def fuzz(programs, name, seconds):
    """Gives whether nothing was found."""
    folder = cache_dir() / "fuzz" / name
    corpus, log = folder / "corpus", folder / "log"
    corpus.mkdir(parents=True, exist_ok=True)
    for seed in SEEDS[name]():
        if len(seed) <= LONGEST:
            (corpus / hashlib.sha1(seed).hexdigest()).write_bytes(seed)
    command = [programs / f"fuzz_{name}", corpus, f"-artifact_prefix={folder}/"]
    command += [f"-max_total_time={seconds}", f"-timeout={HANG_SECONDS}", f"-max_len={LONGEST}"]
    with log.open("w") as file:
        status = subprocess.run(
            command, stdout=file, stderr=file, env=os.environ | SANITIZER
        ).returncode
    text = log.read_text(errors="replace")
    done = re.search(r"#(\d+)\s+DONE\s+cov: (\d+)", text)
    if status or not done:
        print(f"{name}: a finding; {log} ends with\n{text[-6000:]}", flush=True)
        return False
    print(f"{name}: nothing found in {seconds} s, {done[1]} inputs, {done[2]} edges", flush=True)
    return True


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("programs", type=Path, help="the folder of the built targets")
    parser.add_argument("targets", nargs="*", default=list(SEEDS))
    parser.add_argument("--seconds", type=int, default=600, help="for each target")
    parser.add_argument("--jobs", type=int, default=1)
    options = parser.parse_args()
    with ThreadPoolExecutor(options.jobs) as pool:
        runs = [pool.submit(fuzz, options.programs, n, options.seconds) for n in options.targets]
    sys.exit(not all(run.result() for run in runs))
