
complete -r cargo_heapcheck
complete -o bashdefault -o default -F _cargo_heapcheck cargo-heapcheck

# Completes `cargo heapcheck`, and leaves the rest of `cargo` to the function that had it.
_heapcheck_behind_cargo() {
    local at=1
    while [[ ${COMP_WORDS[at]-} == [+-]* ]]; do at=$((at + 1)); done
    if [[ ${COMP_WORDS[at]-} == heapcheck ]] && ((at < COMP_CWORD)); then
        local words=(cargo-heapcheck "${COMP_WORDS[@]:at+1}")
        local COMP_WORDS=("${words[@]}") COMP_CWORD=$((COMP_CWORD - at))
        compopt -o bashdefault -o default 2>/dev/null
        _cargo_heapcheck cargo-heapcheck "$2" "$3"
        return
    fi
    # bash-completion loads cargo's function on first use, but only if `cargo` has none.
    if [[ -z ${_heapcheck_cargos_own-} ]] && declare -F __load_completion >/dev/null; then
        __load_completion cargo
        _heapcheck_wrap_cargo
    fi
    if [[ -n ${_heapcheck_cargos_own-} ]]; then "$_heapcheck_cargos_own" "$@"; fi
}

_heapcheck_wrap_cargo() {
    local rule
    rule=$(complete -p cargo 2>/dev/null) || rule='complete -o bashdefault -o default cargo'
    if [[ ! $rule =~ \ -F\ ([^ ]+) ]]; then
        eval "${rule% cargo} -F _heapcheck_behind_cargo cargo"
    elif [[ ${BASH_REMATCH[1]} != _heapcheck_behind_cargo ]]; then
        _heapcheck_cargos_own=${BASH_REMATCH[1]}
        eval "${rule/ -F $_heapcheck_cargos_own/ -F _heapcheck_behind_cargo}"
    fi
}

_heapcheck_wrap_cargo
