#!/usr/bin/env bash
# .ci/clean_install.sh [ROOT]: has apt install the .deb in a bare Debian 12, and builds and runs examples/classify.c
# there. That shows a dependency which the package forgets to name, and which a machine that builds it always has.
# ROOT is a fresh `debootstrap --variant=minbase`, which is changed; without it one is made. Needs root.
set -euo pipefail
# shellcheck source=scripts/common.sh
source "$(dirname "$(readlink -f "$0")")/../scripts/common.sh"

if ((EUID != 0)); then
    echo "$0 needs root, for debootstrap and chroot" >&2
    exit 2
fi
install_packages build ci clean_install
build release tracejit_command tracejit_shared
work=$(mktemp -d)
trap 'rm -rf --one-file-system "$work"' EXIT
system=${1:-$work/system}
(($#)) || debootstrap --variant=minbase bookworm "$system" >"$work/debootstrap.log"

# inside COMMAND: a line of bash in that system's /tmp. Its /proc goes with the mount namespace.
inside() {
    unshare --mount --mount-proc=/proc --root="$system" --wd=/tmp \
        env -i PATH=/usr/sbin:/usr/bin HOME=/root DEBIAN_FRONTEND=noninteractive bash -euo pipefail -c "$1"
}

install_inside() {
    inside "apt-get install -qq -y -o Dpkg::Use-Pty=0 --no-install-recommends $*" >"$work/apt.log"
}

cpack --config "$root/build/CPackConfig.cmake" -B "$work" >/dev/null
cp "$work"/tracejit_*.deb "$system/tmp/tracejit.deb"
cp "$root/tests/serialize/data/noise.png" "$system/tmp/picture.png"
expected=$(TRACEJIT_CACHE_DIR=$work/cache "$root/build/tracejit" run resnet18 -i "$system/tmp/picture.png" |
    awk '/%/ {print $1}')

# classifies WAY COMMAND. With an empty cache each time, LLVM has to be found.
classifies() {
    local got
    got=$(inside "rm -rf ~/.cache; $2" | awk '/%/ {print $1}')
    diff <(echo "$expected") <(echo "${got:-nothing}")
    echo "$1: ok"
}

inside "apt-get update -qq"
install_inside ./tracejit.deb
classifies "the command" "tracejit export resnet18 -o resnet18.tjm; tracejit run resnet18 -i picture.png"

example=/usr/share/doc/tracejit/examples/classify.c
install_inside gcc libc6-dev pkg-config
classifies pkg-config "cc $example \$(pkg-config --cflags --libs tracejit) -o shared; ./shared resnet18.tjm picture.png"

install_inside "$(dpkg-deb --field "$system/tmp/tracejit.deb" Suggests | tr -d ,)"
classifies "pkg-config --static" "cc $example -o static \
    \$(pkg-config --cflags --libs --static tracejit | sed 's/-ltracejit/-l:libtracejit.a/'); ./static resnet18.tjm picture.png"
