# What the scripts share. Source it from the top of the tree.
# SPDX-License-Identifier: GPL-2.0-or-later
# shellcheck shell=bash

passed=0
failed=0
skipped=0
failures=()

heading() {
    printf '\n== %s\n' "$*"
}

# missing_packages SECTION...: those in these sections of scripts/packages that are not installed.
missing_packages() {
    local section installed name
    installed=$(dpkg-query -W -f '${db:Status-Status} ${Package}\n' | sed -n 's/^installed //p')
    for section; do
        sed -n "/^\[$section\]/,/^\[/{/^[a-z0-9]/p}" scripts/packages
    done | sort -u | while read -r name; do
        if grep -qxF "${name%\?}" <<<"$installed"; then
            continue
        fi
        [[ $name == *\? ]] && ! apt-cache show "${name%\?}" &>/dev/null || echo "${name%\?}"
    done
}

# install_packages SECTION...: install what is missing, or print the command that does and exit.
install_packages() {
    local missing as_root=() install=(apt-get install -y --no-install-recommends)

    if ! command -v apt-get >/dev/null; then
        echo "There is no apt here. Install your system's equivalents of scripts/packages." >&2
        return
    fi
    mapfile -t missing < <(missing_packages "$@")
    [ ${#missing[@]} -gt 0 ] || return 0

    heading "Installing: ${missing[*]}"
    [ "$(id -u)" = 0 ] || as_root=(sudo)
    if "${as_root[@]}" true 2>/dev/null; then
        # One unreachable source fails the update, but seldom matters to the installation.
        "${as_root[@]}" apt-get update -qq || true
        # The tests run servers of their own: no package is to start a service.
        "${as_root[@]}" env DEBIAN_FRONTEND=noninteractive SYSTEMD_OFFLINE=1 \
            "${install[@]}" -qq "${missing[@]}" &&
            return
    fi
    printf 'Cannot install them. Run this as root, then try again:\n    %s\n' \
        "apt-get update && ${install[*]} ${missing[*]}" >&2
    exit 1
}

# quietly COMMAND...: show its output only if it fails.
quietly() {
    local output
    output=$("$@" 2>&1) || { echo "$output" >&2; return 1; }
}

# build DIRECTORY [CONFIGURE-OPTION]...
build() {
    local directory=$1
    shift
    quietly ./configure --build-dir="$directory" "$@" && quietly make BUILD="$directory"
}

record_failure() {
    failed=$((failed + ${2:-1}))
    failures+=("$1")
}

# number_before WORD LINE: the 3 of "3 passed", or 0.
number_before() {
    [[ $2 =~ ([0-9]+)\ $1 ]] && echo "${BASH_REMATCH[1]}" || echo 0
}

# counted NAME COMMAND...: run a command that ends on a line like "3 passed, 1 failed", and add
# that to the totals. One that fails without counting a failure is a failure too.
counted() {
    local name=$1 log status line bad
    shift
    heading "$name"
    log=$(mktemp)
    "$@" 2>&1 | tee "$log"
    status=${PIPESTATUS[0]}
    line=$(grep -E '[0-9]+ (passed|failed|skipped|error)' "$log" | tail -n 1)
    rm "$log"

    passed=$((passed + $(number_before passed "$line")))
    skipped=$((skipped + $(number_before skipped "$line")))
    bad=$(($(number_before failed "$line") + $(number_before error "$line")))
    if [ "$status" != 0 ] || [ $bad != 0 ]; then
        record_failure "$name" $((bad > 0 ? bad : 1))
    fi
}

# judged NAME COMMAND...: run a command that is one check, and add it to the totals.
judged() {
    local name=$1
    shift
    heading "$name"
    if "$@"; then
        passed=$((passed + 1))
    else
        record_failure "$name"
    fi
}

# A script's last command: print the totals, and fail if anything did.
finish() {
    local tail=
    echo
    [ $failed = 0 ] || printf 'FAILED: %s\n' "${failures[@]}"
    [ $skipped = 0 ] || tail=", $skipped skipped"
    echo "$passed passed, $failed failed$tail"
    [ $failed = 0 ]
}
