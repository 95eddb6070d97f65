"""Times Oarlock against the faster of ONNX Runtime and OpenVINO, on one file and one input."""

import statistics
import sys
from pathlib import Path

from bench.engines import OARLOCK, OPENVINO, ORT, Arrays, Session, open_openvino, open_ort
from bench.paired import time_paired
from bench.report import Row

COLUMNS = {
    "oarlock_ms": ("Oarlock ms", ".2f"),
    "over_ort": ("over ORT", ".2f"),
    "over_openvino": ("over OpenVINO", ".2f"),
    "speedup": ("over the faster", ".2f"),
    "lowest_speedup": ("lowest", ".2f"),
    "highest_speedup": ("highest", ".2f"),
}


def _open_peers(model: Path | bytes, feeds: Arrays, threads: int) -> dict[str, Session]:
    peers = {ORT: open_ort(model, threads)}
    for fixed in (feeds, None):
        try:
            session = open_openvino(model, threads, fixed)
            session.run(feeds)
        except RuntimeError as error:
            refusal = str(error).strip().splitlines()[-1]
        else:
            return peers | {OPENVINO: session}
    print(f"OpenVINO cannot run this model: {refusal}", file=sys.stderr)
    return peers


def against_peers(
    ours: Session, model: Path | bytes, feeds: Arrays, threads: int, rounds: int
) -> Row:
    """The figures of COLUMNS. That for a peer which cannot run the model is left out."""
    peers = _open_peers(model, feeds, threads)
    contenders = {name: session.bind(feeds) for name, session in ({OARLOCK: ours} | peers).items()}
    timings = time_paired(contenders, rounds)
    ratios = min((timings.speedups(OARLOCK, over=peer) for peer in peers), key=statistics.median)
    keys = {ORT: "over_ort", OPENVINO: "over_openvino"}
    return {
        "oarlock_ms": 1e3 * timings.seconds(OARLOCK),
        **{keys[peer]: timings.speedup(OARLOCK, over=peer) for peer in peers},
        "speedup": statistics.median(ratios),
        "lowest_speedup": min(ratios),
        "highest_speedup": max(ratios),
    }
