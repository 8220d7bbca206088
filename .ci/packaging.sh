#!/usr/bin/env bash
# Uses the library from outside the checkout, each way that docs/install.md describes: examples/classify.c is
# built against the .deb's files and through FetchContent, and must give the command's answer on resnet18.
set -euo pipefail
# shellcheck source=scripts/common.sh
source "$(dirname "$(readlink -f "$0")")/../scripts/common.sh"

build release tracejit_command tracejit_shared
work=$(mktemp -d)
trap 'rm -rf "$work"' EXIT
cd "$work"
export TRACEJIT_CACHE_DIR=$work/cache
picture=$root/tests/serialize/data/noise.png

cpack --config "$root/build/CPackConfig.cmake" -B "$work" >/dev/null
dpkg-deb --extract tracejit_*.deb unpacked
prefix=$work/unpacked/usr
libraries=$(dirname "$(find "$prefix" -name libtracejit.so.0)")
test -s "$prefix/share/man/man1/tracejit.1"
shellcheck --shell=bash "$prefix/share/bash-completion/completions/tracejit"
size=$(stat --dereference --format=%s "$libraries/libtracejit.so.0")
echo "the stripped shared library has $size bytes"
((size < 3000000))

"$prefix/bin/tracejit" export resnet18 -o resnet18.tjm
expected=$("$prefix/bin/tracejit" run resnet18 -i "$picture" | awk '/%/ {print $1, $2}')

# classifies WAY PROGRAM
classifies() {
    local got
    got=$("$2" resnet18.tjm "$picture" | awk '{print $1, $3}')
    diff <(echo "$expected") <(echo "${got:-nothing}")
    echo "$1: ok"
}

# cmake_classifies WAY CMAKE-OPTION
cmake_classifies() {
    cmake -S "$prefix/share/doc/tracejit/examples" -B "$1" -G Ninja "$2" >"$1.log" 2>&1 || {
        cat "$1.log"
        return 1
    }
    ninja -C "$1" -j "$(nproc)" --quiet classify
    classifies "$1" "$1/classify"
}

export PKG_CONFIG_PATH=$libraries/pkgconfig
read -ra flags < <(pkg-config --cflags --libs tracejit)
cc "$root/examples/classify.c" -o shared "${flags[@]}" -Wl,-rpath,"$libraries"
classifies pkg-config ./shared
read -ra flags < <(pkg-config --cflags --libs --static tracejit)
cc "$root/examples/classify.c" -o static "${flags[@]/#-ltracejit/-l:libtracejit.a}"
classifies "pkg-config --static" ./static

cmake_classifies find_package -DCMAKE_PREFIX_PATH="$prefix"
cmake_classifies FetchContent -DTRACEJIT_REPOSITORY="file://$root"
