#!/usr/bin/env bash
# Builds the Python package's wheel, and uses it outside the checkout: on resnet18 with nothing but NumPy, and then in
# tests/python beside PyTorch. The wheel links the archive of the release build, unless --from-source has pip clone the
# last commit and compile all of it, as a user's install does.
set -euo pipefail
# shellcheck source=scripts/common.sh
source "$(dirname "$(readlink -f "$0")")/../scripts/common.sh"

build release tracejit_command tracejit_shared tracejit_static stand_in
work=$(mktemp -d)
trap 'rm -rf "$work"' EXIT
cd "$work"
export TRACEJIT_CACHE_DIR=$work/cache PIP_QUIET=1 PIP_DISABLE_PIP_VERSION_CHECK=1 PYTHONDONTWRITEBYTECODE=1

/usr/bin/python3 -m venv bare
if [[ ${1-} == --from-source ]]; then
    bare/bin/pip wheel --no-deps "git+file://$root"
else
    cmake --install "$root/build" --prefix installed >/dev/null
    CMAKE_ARGS="-DTRACEJIT_PYTHON_USE_INSTALLED=ON -Dtracejit_ROOT=$work/installed -DTRACEJIT_WERROR=ON" \
        bare/bin/pip wheel --no-deps "$root"
fi
wheel=$(echo "$work"/tracejit-*-cp311-abi3-*.whl)
bare/bin/pip install "$wheel"

"$root/build/tracejit" export resnet18 -o resnet18.onnx
bare/bin/python -c 'import numpy; numpy.save("x.npy", numpy.random.default_rng(0).random((1, 3, 224, 224), "f"))'
"$root/build/tracejit" run resnet18 -i x.npy -o expected >/dev/null
bare/bin/python - expected/*.npy <<'PYTHON'
import sys, numpy, tracejit
logits = tracejit.load("resnet18.onnx", threads=2)(numpy.load("x.npy"))
numpy.testing.assert_allclose(logits, numpy.load(sys.argv[1]), rtol=1e-3, atol=1e-4)
print("resnet18: ok")
PYTHON

"$root/scripts/python" -m venv --system-site-packages --without-pip full
full/bin/python -m pip install --no-compile "$wheel" pytest==9.2.0 transformers==5.17.0
export TRACEJIT_TEST_STAND_IN=$root/build/tests/cuda/stand_in/libcuda.so.1
OMP_NUM_THREADS=2 OMP_WAIT_POLICY=passive full/bin/python -m pytest -q -p no:cacheprovider "$root/tests/python"
