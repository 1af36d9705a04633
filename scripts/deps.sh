#!/bin/sh
# Installs the Debian packages that are missing from the given sets: build, test, lint, package
# and watch.

set -eu

build="gcc libc6-dev make nginx nginx-dev libnginx-mod-stream libssl-dev zlib1g-dev
       libzstd-dev liblz4-dev libsnappy-dev libxxhash-dev libisal-dev uuid-dev uthash-dev
       libuv1-dev libbsd-dev libpcre2-dev libcrypt-dev libcjose-dev libjansson-dev
       libcurl4-openssl-dev libpam0g-dev kcat"
test="libcmocka-dev python3-venv default-jdk-headless maven openssl strace git procps
      apache2-utils libpam-wrapper iproute2 nftables e2fsprogs mount clang-14
      libclang-rt-14-dev llvm-14"
lint="clang-format clang-tidy libclang-rt-dev shellcheck"
packaging="build-essential lintian"
# A browser for the status page, and the libraries of the rsyslog that test-deps.sh unpacks.
watch="chromium chromium-driver libestr0 libfastjson4 liblognorm5"

raft_version=0.22 # older ones lose committed entries

installed_version() {
    dpkg-query -W -f '${db:Status-Status} ${Version}\n' "$1" 2>/dev/null |
        sed -n 's/^installed //p'
}

is_new_raft() {
    dpkg --compare-versions "$1" ge-nl "$raft_version" && [ -n "$1" ] && [ "$1" != "(none)" ]
}

as_root() {
    if [ "$(id -u)" = 0 ]; then "$@"; else sudo "$@"; fi
}

install() {
    as_root env DEBIAN_FRONTEND=noninteractive \
        apt-get install -y -q --no-install-recommends "$@"
}

# Debian 12 has it in its backports, on the mirror that the machine already uses.
install_raft() {
    if is_new_raft "$(LC_ALL=C apt-cache policy libraft-dev | sed -n 's/ *Candidate: //p')"; then
        install libraft-dev
        return
    fi

    # shellcheck disable=SC2016 # apt expands it
    mirror=$(apt-get indextargets --format '$(REPO_URI)' 'Origin: Debian' 'Codename: bookworm' |
        head -n 1)

    if [ -z "$mirror" ]; then
        echo "This system has no package of libraft $raft_version or newer; install one." >&2
        exit 1
    fi

    if ! apt-get indextargets 'Codename: bookworm-backports' | grep -q .; then
        list=/etc/apt/sources.list.d/nginx-kafka-backports.list
        echo "Adding bookworm-backports in $list, for libraft $raft_version."
        echo "deb $mirror bookworm-backports main" | as_root tee "$list" >/dev/null
        as_root apt-get update -q
    fi

    install -t bookworm-backports libraft-dev
}

if ! command -v dpkg-query >/dev/null; then
    echo "Packages are installed only on Debian and Ubuntu. Install the equivalents of:" >&2
    echo "$build libraft-dev" >&2
    exit 1
fi

missing=
for set in "$@"; do
    case $set in
    build) packages=$build ;;
    test) packages=$test ;;
    lint) packages=$lint ;;
    package) packages=$packaging ;;
    watch) packages=$watch ;;
    *) echo "usage: $0 [build] [test] [lint] [package] [watch]" >&2 && exit 2 ;;
    esac

    for package in $packages; do
        [ -n "$(installed_version "$package")" ] || missing="$missing $package"
    done
done

raft=
is_new_raft "$(installed_version libraft-dev)" || raft=" libraft-dev"
[ -n "$missing$raft" ] || exit 0

echo "Installing with apt-get:$missing$raft"
as_root apt-get update -q
# shellcheck disable=SC2086 # a list of words
[ -z "$missing" ] || install $missing
[ -z "$raft" ] || install_raft
