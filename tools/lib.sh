# shellcheck shell=bash
# Set-up shared by the project's scripts, for Debian and Ubuntu. Source it from any directory.
# It writes to standard error only, and leaves standard output to the caller.

CHECKOUT=$(cd "$(dirname "${BASH_SOURCE[0]}")/.." && pwd)
readonly CHECKOUT
readonly NEWEST_NEUTRON=29
readonly UV_VERSION=0.13.15

say() {
    echo "==> $*" >&2
}

die() {
    echo "${0##*/}: $*" >&2
    exit 1
}

# side_by_side FIRST OTHER...: run command lines at once, and fail if any does. The others' output
# is held back until the first has ended.
side_by_side() {
    local line index outputs=() others=() status=0
    for line in "${@:2}"; do
        outputs+=("$(mktemp)")
        bash -ec "$line" >"${outputs[-1]}" 2>&1 &
        others+=($!)
    done
    bash -ec "$1" || status=$?
    for index in "${!others[@]}"; do
        wait "${others[index]}" || status=$?
        cat "${outputs[index]}"
        rm "${outputs[index]}"
    done
    return "$status"
}

# in_namespaces COMMAND...: run it in new network, mount and PID namespaces, as root.
# When their first process ends, the kernel ends all the others, and drops their links, their mounts
# and the files on this tmpfs. That process is a shell, because it must reap daemons.
in_namespaces() {
    local unshare=(unshare --net --pid --mount-proc --kill-child)
    ((EUID == 0)) || die "this needs root, to make namespaces and links"
    "${unshare[@]}" true || die "root may not make namespaces here. A container must be privileged"
    # shellcheck disable=SC2016 # That shell expands it.
    local first_process='
        if [[ ! ${RIG_KEEP-} ]]; then
            mount --types=tmpfs tmpfs /dev/shm && export TMPDIR=/dev/shm || exit
        fi
        ip link set lo up && "$@"
        exit'
    # --pdeathsig ends the namespaces if the caller is killed.
    RIG_MACHINES_NETWORK=$(readlink /proc/self/ns/net) \
        setpriv --pdeathsig KILL "${unshare[@]}" bash -c "$first_process" - "$@"
}

# need_system_packages [PACKAGE...]: install what the test servers need, and any further packages.
need_system_packages() {
    need_packages etcd-client etcd-server mariadb-client mariadb-server openssl "$@"
}

# need_packages PACKAGE...: install those that are missing, and start none of their services.
need_packages() {
    local package missing=() as_root=()
    command -v apt-get >/dev/null || die "this script needs Debian or Ubuntu"
    for package; do
        [[ $(dpkg-query -Wf '${db:Status-Status}' "$package" 2>/dev/null) == installed ]] ||
            missing+=("$package")
    done
    ((${#missing[@]})) || return 0

    if ((EUID != 0)); then
        command -v sudo >/dev/null || die "no sudo here. As root: apt-get install ${missing[*]}"
        as_root=(sudo)
    fi
    say "Installing system packages: ${missing[*]}"
    "${as_root[@]}" "$CHECKOUT/tools/install-packages" "${missing[@]}" >&2
}

# deliver_packages FOLDER PACKAGE...: copy built packages there, and print their new paths. Those
# for compute nodes go in a folder of their own, so that a control node can install FOLDER/*.deb.
deliver_packages() {
    local package folder
    for package in "${@:2}"; do
        case ${package##*/} in
            calico-compute* | calico-dhcp-agent*) folder=$1/compute ;;
            *) folder=$1 ;;
        esac
        install -D --mode=644 --target-directory="$folder" "$package"
        echo "$folder/${package##*/}"
    done
}

# from_conda_forge PACKAGE VERSION: print the folder of its programs, installing them if need be.
from_conda_forge() {
    local prefix=$CHECKOUT/.venvs/$1-$2
    if [[ ! -e $prefix/installed ]]; then
        command -v micromamba >/dev/null || die "$1 $2 comes from conda-forge: install micromamba"
        say "Installing $1 $2 into .venvs/$1-$2"
        rm -rf "$prefix"
        micromamba create --quiet --yes --prefix "$prefix" --override-channels \
            --channel conda-forge "$1=$2" >&2 || die "conda-forge has no $1 $2"
        touch "$prefix/installed"
    fi
    echo "$prefix/bin"
}

# use_virtualenv [RELEASE [PYTHON_VERSION]]: put .venvs/neutron-RELEASE first on PATH, with that
# Neutron release's pinned set and this checkout installed. It is remade only when one of its inputs
# has changed. A Python that is asked for by version comes from conda-forge.
use_virtualenv() {
    local release=${1:-$NEWEST_NEUTRON} python_version=${2-} inputs python
    local name=neutron-$release${python_version:+-python-$python_version}
    local venv=$CHECKOUT/.venvs/$name pins=$CHECKOUT/constraints/neutron-$release.txt
    [[ -f $pins ]] || die "no pinned set for Neutron '$release': see constraints/"

    # The paths are part of the sums, because a virtualenv does not survive a move.
    inputs=$(sha256sum "$pins" "$CHECKOUT"/{setup.cfg,setup.py,requirements.txt})
    if [[ ! -x $venv/bin/python || $(cat "$venv/inputs" 2>/dev/null) != "$inputs" ]]; then
        use_uv
        # netifaces, which the older releases need, has no wheel for these Pythons.
        if grep -q '^netifaces==' "$pins"; then
            need_packages gcc libc6-dev python3-dev
        fi
        if [[ $python_version ]]; then
            python=$(from_conda_forge python "$python_version")/python
        else
            python=$(find_python)
        fi
        say "Installing Neutron $release into .venvs/$name"
        "$UV" venv --quiet --clear --python "$python" "$venv"
        # Without bytecode, each Neutron process takes three times as long to start.
        "$UV" pip install --quiet --python "$venv" --compile-bytecode \
            --requirement "$pins" --editable "$CHECKOUT"
        echo "$inputs" >"$venv/inputs"
    fi
    export VIRTUAL_ENV=$venv PATH=$venv/bin:$PATH
    # The tests start hundreds of processes, and each would compile the checkout again.
    unset PYTHONDONTWRITEBYTECODE
}

# use_uv: set $UV to the path of uv, an installer much faster than pip, and give it pip's index.
use_uv() {
    local venv=$CHECKOUT/.venvs/uv python index
    if [[ $("$venv/bin/uv" --version 2>/dev/null) != "uv $UV_VERSION"* ]]; then
        # pbr lists an sdist's files with git.
        need_packages ca-certificates git python3-venv
        python=$(find_python)
        say "Installing uv into .venvs/uv"
        "$python" -m venv --clear "$venv"
        "$venv/bin/python" -m pip install --quiet --disable-pip-version-check "uv==$UV_VERSION" >&2
    fi
    # uv does not read pip's settings.
    index=${PIP_INDEX_URL:-$("$venv/bin/python" -m pip config list |
        sed -nE "s/^(global|install)\.index-url='(.*)'$/\2/p" | tail -n 1)}
    if [[ $index ]]; then
        export UV_DEFAULT_INDEX=${UV_DEFAULT_INDEX:-$index}
    fi
    export UV=$venv/bin/uv UV_SYSTEM_CERTS=true UV_PYTHON_DOWNLOADS=never
}

# find_python: print the path of a Python that Neutron runs on. $PYTHON overrides the search.
# 3.11 and 3.12 come first, because the older releases' libraries know no later one. The
# distribution's is preferred: it is what operators run, and it is built with optimisation.
find_python() {
    local python
    for python in ${PYTHON:-/usr/bin/python3.11 /usr/bin/python3.12 python3.11 python3.12 python3}; do
        "$python" -c 'import sys; assert sys.version_info >= (3, 11); print(sys.executable)' \
            2>/dev/null && return
    done
    die "Neutron needs Python 3.11 or later. Install one, or set PYTHON to its path."
}
