"""What holds for every test, and for the processes that tests start."""

import os

# Otherwise ONNX Runtime reports to its makers from its first import on.
os.environ["ORT_DISABLE_TELEMETRY"] = "1"

pytest_plugins = ["gpus"]
