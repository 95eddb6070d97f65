#!/usr/bin/env bash
# Runs the quick Python tests on a build with sanitizers.
# Usage: tools/test_sanitized.sh BUILD_FOLDER PYTHON 'RUNTIME_LIBRARY...' [PYTEST_ARGUMENT...]
set -euo pipefail

build=$(realpath "$1") python=$2 libraries=$3
# A sanitizer's runtime must be loaded first. LD_PRELOAD would reach compilers and shells too, so an
# interpreter is made that loads it, and is also what the tests' Python children start.
loader=$(ldd "$python" | grep -o '/[^ ]*/ld-linux[^ ]*' | head -1)
sanitized=$python-$(basename "$build")
cat >"$sanitized" <<END
#!/bin/sh
exec "$loader" --preload "$libraries" --argv0 "\$0" "$python" "\$@"
END
chmod +x "$sanitized"

# pytest's own setting would come before PYTHONPATH, and name the build without sanitizers.
export OARLOCK_TEST_SANITIZED=$build PYTHONPATH=$build/python
exec "$sanitized" -m pytest -o pythonpath=". $build/python tests/python/support" \
  -m "not slow and not unsanitized" --capture=sys "${@:4}"
