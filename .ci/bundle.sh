#!/usr/bin/env bash
# Packs what a machine with a GPU is given, and runs a sample of it on the stand-in. That machine has neither
# this checkout nor LLVM, so no process may open a file of either. Its NVRTC is in a folder that the loader does not know.
set -euo pipefail
root=$(dirname "$(dirname "$(readlink -f "$0")")")
work=$(mktemp -d)
trap 'rm -rf "$work"' EXIT
cd "$work"

"$root/scripts/test-gpu" --bundle bundle.tar.gz
(($(stat --format=%s bundle.tar.gz) < 40 << 20))
tar -xzf bundle.tar.gz

nvrtc_folder=$(dirname "$TRACEJIT_NVRTC")
if /sbin/ldconfig --print-cache | grep -F "$nvrtc_folder/"; then exit 1; fi
tracejit-gpu/build/tracejit print policy --device cuda --emit ptx --sm 90 >kernels.ptx
grep -q '^\.target sm_90' kernels.ptx

strace --follow-forks --seccomp-bpf --quiet=all --trace=openat,execve --successful-only --output=files.txt \
    tracejit-gpu/scripts/test-gpu --stand-in >log.txt 2>&1 || {
    cat log.txt
    exit 1
}
sed -n '/^== summary/,$p' log.txt
grep -q 'tracejit-gpu/tests/ops/' files.txt
if grep -F -e "\"$root/" -e libLLVM files.txt; then exit 1; fi
