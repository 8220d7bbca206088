# shellcheck shell=bash
# What scripts/run, scripts/test and .ci/run share: installing packages, and building.

root=$(cd "$(dirname "${BASH_SOURCE[0]}")/.." && pwd)
# Where scripts/python installs PyTorch and ONNX, and ONNX's own cases in there.
interop=$root/.cache/interop
# shellcheck disable=SC2034
onnx_cases=$interop/lib/python3.11/site-packages/onnx/backend/test/data

# missing_packages GROUP...: the packages of those groups in packages.txt that are not installed.
missing_packages() {
    local wanted
    mapfile -t wanted < <(awk -v groups=" $* " 'index(groups, " " $1 " ") && NF {print $2}' "$root/scripts/packages.txt")
    comm -23 <(printf '%s\n' "${wanted[@]}" | sort) \
        <(dpkg-query -W -f '${db:Status-Status} ${Package}\n' "${wanted[@]}" 2>/dev/null |
            awk '$1 == "installed" {print $2}' | sort -u)
}

# install_packages GROUP...: installs what is missing or, without the rights to, prints the command that does.
# Where there is no apt, CMake names whatever it cannot find.
install_packages() {
    command -v apt-get >/dev/null || return 0
    local missing as_root=()
    mapfile -t missing < <(missing_packages "$@")
    ((${#missing[@]})) || return 0
    if ((EUID != 0)); then
        as_root=(sudo -n)
        if ! sudo -n true 2>/dev/null; then
            echo "Some packages are missing. Install them with this command, then try again:" >&2
            echo "sudo sh -c 'apt-get update && apt-get install ${missing[*]}'" >&2
            return 2
        fi
    fi
    echo "Installing ${missing[*]}" >&2
    "${as_root[@]}" apt-get update -qq >&2 </dev/null
    "${as_root[@]}" env DEBIAN_FRONTEND=noninteractive \
        apt-get install -qq -y --no-install-recommends "${missing[@]}" >&2 </dev/null
}

# build_folder PRESET: where CMakePresets.json puts that preset.
build_folder() {
    if [[ $1 == release ]]; then echo "$root/build"; else echo "$root/build-$1"; fi
}

# build PRESET [TARGET...]: configures if need be, and builds. Silent when there is nothing to do; otherwise it
# writes to standard error. The lock lets several scripts start at once.
build() (
    local preset=$1 folder
    shift
    folder=$(build_folder "$preset")
    mkdir -p "$folder"
    exec 9>"$folder/.lock" >&2 </dev/null
    flock 9
    if [[ ! -e $folder/build.ninja ]]; then
        cmake -S "$root" --preset "$preset" --log-level=WARNING >/dev/null || return
        echo "Building in $folder"
    fi
    if [[ -t 2 ]]; then
        ninja -C "$folder" -j "$(nproc)" "$@" 9>&- | show_progress
    else
        ninja -C "$folder" -j "$(nproc)" --quiet "$@" 9>&- | sed '/^ninja: \(Entering\|no work\)/d'
    fi
    return "${PIPESTATUS[0]}"
)

# Keeps Ninja's "[12/345] ..." lines on one line of the terminal, which it leaves empty.
show_progress() {
    local line
    while IFS= read -r line; do
        case $line in
        "ninja: Entering"* | "ninja: no work"* | *"Re-checking globbed"*) ;;
        \[*/*\]*) printf '\r\033[K%.79s' "$line" ;;
        *) printf '\r\033[K%s\n' "$line" ;;
        esac
    done
    printf '\r\033[K'
}
