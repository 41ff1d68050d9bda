# Bash completion for virtlane. Every word comes from the program's own help.
# SPDX-License-Identifier: GPL-2.0-or-later
# shellcheck shell=bash

# _virtlane_options PROGRAM [COMMAND]
_virtlane_options() {
    "$@" --help 2>/dev/null | sed -n 's/^  \(-[a-zA-Z], \)\?\(--\?[a-zA-Z][a-z0-9-]*\).*/\2/p'
}

_virtlane_commands() {
    "$1" --help 2>/dev/null | sed -n '/^Commands:/,/^$/s/^  \([a-z-]*\) .*/\1/p'
}

# _virtlane_values PROGRAM OPTION WORD: the types of an option, or after a comma their properties.
_virtlane_values() {
    if [[ $2 == export && $3 == *,* ]]; then
        "$1" -export help | sed -n "/^Options of every\|^type=${3%%,*}:/,/^\$/s/^  \([a-z_-]*=\).*/\1/p"
    elif [[ $3 == *,* ]]; then
        "$1" "-$2" "${3%%,*},help" | sed -n 's/^  \([a-z0-9_-]*=\).*/\1/p'
    else
        "$1" "-$2" help | sed -n 's/^name "\([^"]*\)".*/\1/p; s/^type=\([^:]*\):.*/\1/p
                                  s/^\([a-z][a-z0-9.-]*\)  .*/\1/p'
    fi 2>/dev/null
}

_virtlane() {
    local words candidates='' before=''
    # Bash breaks words at "=", which options are full of.
    read -ra words <<<"${COMP_LINE:0:COMP_POINT}x"
    local word=${words[-1]%x} option=${words[-2]#-} command=${words[1]}

    option=${option#-}
    if [[ $word == -* && $command == -* ]]; then
        candidates=$(_virtlane_options "$1")
        [[ $word != --* ]] || candidates=-${candidates//$'\n'/ -}
    elif [[ $word == -* ]]; then
        candidates=$(_virtlane_options "$1" "$command")
    elif ((${#words[@]} == 2)); then
        candidates=$(_virtlane_commands "$1")
    elif [[ ${words[-2]} == -* && $option =~ ^(accel|cpu|device|export|machine|M|object)$ &&
        ${word%%,*} =~ ^[a-z0-9.-]*$ ]]; then
        candidates=$(_virtlane_values "$1" "$option" "$word")
        [[ $2 != *,* ]] || before=${2%,*},
        word=${word##*,}
        compopt -o nospace 2>/dev/null
    fi
    mapfile -t COMPREPLY < <(compgen -P "$before" -W "$candidates" -- "$word")
}

complete -o default -F _virtlane virtlane
