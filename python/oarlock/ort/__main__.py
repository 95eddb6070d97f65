"""Runs a Python program in which `import onnxruntime` gives `oarlock.ort`."""

import os
import runpy
import sys

from oarlock.ort import install

USAGE = """\
usage: python -m oarlock.ort SCRIPT [ARGUMENT ...]
       python -m oarlock.ort -m MODULE [ARGUMENT ...]"""


def main(arguments: list[str]) -> int:
    match arguments:
        case ["-h" | "--help", *_]:
            print(f"{USAGE}\n\n{__doc__}")
        case ["-m", module, *rest]:
            install()
            sys.argv[:] = [module, *rest]
            runpy.run_module(module, run_name="__main__", alter_sys=True)
        case [script, *_] if os.path.exists(script):
            if not sys.flags.safe_path:
                sys.path[0] = os.path.dirname(os.path.realpath(script))
            install()
            sys.argv[:] = arguments
            runpy.run_path(script, run_name="__main__")
        case [script, *_] if not script.startswith("-"):
            print(f"oarlock.ort: cannot open {script!r}: there is no such file", file=sys.stderr)
            return 2
        case _:
            print(USAGE, file=sys.stderr)
            return 2
    return 0


if __name__ == "__main__":
    sys.exit(main(sys.argv[1:]))
