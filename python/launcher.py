#!/usr/bin/env python3
"""Installed as `oarlock`. The program stays in the package, to find a wheel's libraries."""

import os
import signal
import sys
from importlib.util import find_spec

# Importing the package would take ten times as long as finding it.
package = find_spec("oarlock")
for folder in (package and package.submodule_search_locations) or ():
    program = os.path.join(folder, "_bin", "oarlock")
    if os.path.isfile(program):
        for ignored_by_python in (signal.SIGPIPE, signal.SIGXFSZ):
            signal.signal(ignored_by_python, signal.SIG_DFL)
        os.execv(program, ["oarlock", *sys.argv[1:]])
sys.exit(f"oarlock: {sys.executable} does not find the package with the program; install it again")
