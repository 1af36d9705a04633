#!/bin/sh
# Runs one fuzz target for "make fuzz", "make fuzz-brief" or "make fuzz-coverage".
#
#     run.sh FOLDER TARGET long SECONDS | brief | coverage

set -eu

folder=$1 target=$2 kind=$3
program=$folder/bin/$target
corpus=$folder/corpus/$target
log=$folder/$target.$kind.log

case $target in
requests | peers) runs=1000 ;;
disk) runs=300 ;;
proxy) runs=3000 ;;
*) runs=10000 ;;
esac

# The targets make and remove files all the time, which is quickest in memory.
[ -w /dev/shm ] && TMPDIR=/dev/shm
TMPDIR=$(mktemp -d "${TMPDIR:-/tmp}/kafka-fuzz.XXXXXX")
export TMPDIR
trap 'rm -rf "$TMPDIR"' EXIT
trap 'exit 1' HUP INT TERM

seeds=$TMPDIR/seeds
mkdir -p "$seeds" "$corpus" "$folder/found"

case $kind in
long) set -- -max_total_time="$4" "$corpus" ;;
# Compared values include addresses, and the search for a leak after each input depends on
# libFuzzer's own thread.  Leaks are still found at the exit.
brief) set -- -seed=1 -runs="$runs" -use_cmp=0 -reload=0 -detect_leaks=0 ;;
coverage) set -- -runs=0 -print_coverage=1 "$corpus" ;;
esac

# With so many features, the entropic schedule would take a third of the time.
if ! {
    KAFKA_FUZZ_SEEDS=$seeds "$program" &&
        UBSAN_OPTIONS=print_stacktrace=1 "$program" -max_len=8192 -timeout=60 \
            -entropic=0 -close_fd_mask=1 -print_funcs=0 \
            -artifact_prefix="$folder/found/$target-" \
            "$@" "$seeds"
} >"$log" 2>&1; then
    grep -v '^#[0-9]' "$log" | tail -n 80
    echo "fuzz $target: FAILED; see $log"
    exit 1
fi

if [ "$kind" != coverage ]; then
    awk -v target="$target" '$2 == "DONE" {
        print "fuzz " target ": " substr($1, 2) " runs, " $4 " edges" }' "$log"
    exit
fi

# Not edges: most of those lead to a sanitizer's report.
echo "$target: functions entered, of those linked in; $log names the rest"
awk -v root="$PWD/" '$1 ~ /COVERED_FUNC:$/ && $NF !~ /\.(def|h):[0-9]+$/ {
    path = $NF
    sub(root, "", path)
    sub(/^ngx_kafka_module\//, "", path)
    sub(/\/[^\/]*$/, "", path)
    all[path]++
    entered[path] += $1 == "COVERED_FUNC:"
} END {
    for (path in all) if (entered[path] > 0)
        printf "  %-18s %4d of %d\n", path, entered[path], all[path]
}' "$log" | sort
