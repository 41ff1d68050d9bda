# Builds a configuration and runs the tests on it. Source it after common.sh.
# SPDX-License-Identifier: GPL-2.0-or-later
# shellcheck shell=bash

pytest_options=()

# unit_tests DIRECTORY: meson counts programs, so count their TAP lines instead.
unit_tests() {
    local status=0 slow=()
    if [ "${pytest_options[*]}" = --full ] && [ "$1" = build ]; then
        slow=(--test-args "-m slow" --timeout-multiplier 20)
    fi
    meson test -C "$1" --no-rebuild --print-errorlogs --quiet "${slow[@]}" || status=$?
    awk '/^ok .*# SKIP/ { skipped++; print; next } /^ok / { passed++ } /^not ok / { failed++ }
         END { printf "%d passed, %d failed, %d skipped\n", passed, failed, skipped }' \
        "$1/meson-logs/testlog.txt"
    return $status
}

# pytest DIRECTORY OPTION...
pytest() {
    local no_tests_selected=5
    VIRTLANE=$1/virtlane /usr/bin/python3 -m pytest -q --durations=5 --durations-min=10 \
        "${pytest_options[@]}" "${@:2}" || [ $? = $no_tests_selected ]
}

# prepare NAME DIRECTORY [CONFIGURE-OPTION]...
prepare() {
    heading "$1: building in $2"
    build "${@:2}" || { record_failure "$1: build"; false; }
}

# python_tests NAME DIRECTORY MARKERS
python_tests() {
    local nested="kvm or emulated_host"

    counted "$1: tests" pytest "$2" -m "($3) and not ($nested)" \
        --numprocesses=$(($(nproc) + 1)) --maxprocesses=8 --dist=loadscope
    # These share one emulated host, which keeps two cores busy by itself.
    counted "$1: tests on a KVM host" pytest "$2" -m "($3) and ($nested)"
}

# suite NAME DIRECTORY MARKERS [CONFIGURE-OPTION]...
suite() {
    prepare "$1" "$2" "${@:4}" || return
    counted "$1: unit tests" unit_tests "$2"
    python_tests "$1" "$2" "$3"
}
