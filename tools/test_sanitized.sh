#!/usr/bin/env bash
# Runs the quick Python tests on a build with sanitizers.
# Usage: tools/test_sanitized.sh BUILD_FOLDER PYTHON 'RUNTIME_LIBRARY...' [PYTEST_ARGUMENT...]
set -euo pipefail

build=$(realpath "$1") python=$2 libraries=$3
# A sanitizer's runtime must be loaded first. LD_PRELOAD would reach compilers and shells too, so an
# interpreter is made that loads it, and is also what the tests' Python children start.
loader=$(ldd "$python" | grep -o '/[^ ]*/ld-linux[^ ]*' | head -1)
sanitized=$(dirname "$python")-$(basename "$build")/python
mkdir -p "$(dirname "$sanitized")"
cat >"$sanitized" <<END
#!/bin/sh
exec "$loader" --preload "$libraries" --argv0 "\$0" "$python" "\$@"
END
chmod +x "$sanitized"

# A test that kills workers would not notice one that a sanitizer ends, so reports go to files.
# SIGBUS is how the tests crash one.
reports=$build/reports
rm -rf "$reports" && mkdir "$reports"
for options in ASAN_OPTIONS UBSAN_OPTIONS TSAN_OPTIONS; do
  export "$options=${!options:-}:allocator_may_return_null=1:handle_sigbus=0:log_path=$reports/report"
done
# OpenBLAS is not built with the sanitizer, so its threads would seem to race.
export OPENBLAS_NUM_THREADS=1

# pytest's own setting would come before PYTHONPATH, and name the build without sanitizers.
status=0
OARLOCK_TEST_SANITIZED=$build PYTHONPATH=$build/python "$sanitized" -m pytest \
  -o pythonpath=". $build/python tests/python/support" -m "not slow and not unsanitized" "${@:4}" ||
  status=$?
while read -r report; do
  cat "$report"
  status=1
done < <(grep -rlE 'SUMMARY:|ERROR:|runtime error:' "$reports")
exit "$status"
