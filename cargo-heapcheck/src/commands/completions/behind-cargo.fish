
# Completes `cargo heapcheck`, beside fish's own rules for `cargo`.
function __heapcheck_is_behind_cargo
    set -l words (commandline -opc | string match -rv '^[+-]')
    test "$words[2]" = heapcheck
end

function __heapcheck_behind_cargo
    set -l words (commandline -opc)
    set -e words[1..(contains -i heapcheck $words)]
    set -l line cargo-heapcheck (string escape -- $words) (commandline -ct)
    complete -C "$line"
end

complete -c cargo -n __heapcheck_is_behind_cargo -f -a '(__heapcheck_behind_cargo)'
