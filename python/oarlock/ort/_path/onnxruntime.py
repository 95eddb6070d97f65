"""What a spawned child finds first when it imports onnxruntime."""

import sys

from oarlock.ort import install

if __name__ == "onnxruntime":
    # An import gives whatever the module leaves under its name.
    del sys.modules[__name__]
    install()
