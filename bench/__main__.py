"""Measures Oarlock against its peers. Run nothing else meanwhile."""

import argparse
import json
import os
import platform
import sys
from importlib.metadata import version
from pathlib import Path

from bench import (
    convolutions,
    decoding,
    leases,
    models,
    overheads,
    packing,
    products,
    quantized,
    server,
    startup,
)
from bench.engines import OPENVINO, ORT, fma_peak_gflops
from bench.report import Case, Printer, Settings
from tools.zoo.catalogue import select

CASES = {
    case.name: case
    for module in (
        models,
        decoding,
        quantized,
        products,
        convolutions,
        overheads,
        packing,
        leases,
        server,
        startup,
    )
    for case in module.CASES
}


def _count(text: str) -> int:
    if not text.isdigit() or int(text) < 1:
        raise argparse.ArgumentTypeError(f"'{text}' is not a positive whole number")
    return int(text)


def _counts(text: str) -> list[int]:
    return [_count(part) for part in text.split(",")]


def _processor() -> str:
    lines = Path("/proc/cpuinfo").read_text().splitlines()
    names = (line.partition(":")[2].strip() for line in lines if line.startswith("model name"))
    return next(names, platform.machine())


def _run(cases: list[Case], settings: Settings, as_json: bool) -> int:
    stream = sys.stderr if as_json else sys.stdout
    peaks = {threads: fma_peak_gflops(threads) for threads in settings.threads}
    machine = f"{_processor()}, {len(os.sched_getaffinity(0))} cores"
    peers = f"ONNX Runtime {version(ORT)}; OpenVINO {version(OPENVINO)}"
    print(f"{machine}; {peers}; {settings.rounds} rounds", file=stream)
    listed = ", ".join(f"{peak:.0f} on {threads}" for threads, peak in peaks.items())
    print(f"FMA peak in GFLOP/s, by threads: {listed}", file=stream)

    printer = Printer(cases, stream)
    results, failures = [], {}
    for case in cases:
        try:
            for row in case.run(settings):
                printer.row(case, row)
                results.append({"case": case.name, **row})
        except Exception as error:  # The other cases still deserve their figures.
            failures[case.name] = f"{type(error).__name__}: {error}"
            printer.line(case, f"FAILED  {failures[case.name]}")

    if as_json:
        report = {
            "machine": machine,
            "onnxruntime": version(ORT),
            "openvino": version(OPENVINO),
            "rounds": settings.rounds,
            "peak_gflops": peaks,
            "results": results,
            "failures": failures,
        }
        print(json.dumps(report, indent=2))
    return 1 if failures else 0


def main() -> int:
    parser = argparse.ArgumentParser(prog="python -m bench", description=__doc__)
    parser.add_argument("names", nargs="*", help="cases, such as minilm/1x128, load or '*resnet50'")
    parser.add_argument("--list", action="store_true", help="show the cases and run nothing")
    parser.add_argument("--rounds", type=_count, default=7, help="paired rounds (7)")
    parser.add_argument("--threads", type=_counts, default=[1, 2], help="thread counts (1,2)")
    parser.add_argument("--json", action="store_true", help="JSON on stdout, tables on stderr")
    args = parser.parse_args()
    try:
        names = select(CASES, args.names)
    except ValueError as error:
        parser.error(str(error))
    if args.list:
        print("\n".join(names))
        return 0
    return _run([CASES[name] for name in names], Settings(args.rounds, args.threads), args.json)


if __name__ == "__main__":
    sys.exit(main())
