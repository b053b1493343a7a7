#!/bin/bash
# Runs each eBPF tool on a command, in a directory that has `watched`. It leaves each result in a file.
set -eu

tool() { plumb bpf "${@:2:1}" --json -o "$1.json" "${@:3}" >"$1.out" 2>"$1.err" || ! cat "$1.err" >&2; }

printf '#!/bin/sh -e\n/bin/true "a b" c\n./absent || :\n' >script
chmod +x script
tool execs execsnoop -x ./script one
tool opens opensnoop ./watched opens
tool connects tcpconnect ./watched connects
tool waits runqlat -P ./watched naps
tool calls funccount ':known_*' ./watched calls
tool times funclatency -F ':known_*' ./watched calls
tool replaced funccount :known_leaf ./watched execs
tool followed funccount -f :known_leaf ./watched execs
tool naps funclatency -u :nap ./watched naps

is_ready() {
    if [[ $2 == outlives ]]; then [[ $(<"/proc/$1/stat") == *') Z '* ]]; else [[ /proc/$1/exe -ef watched ]]; fi
}

# Runs a tool on two of three waiting processes, which then each do the same.
attached() {
    local name=$1 scene=$2 flag=$3 targets=() ids watcher
    mkfifo "$name.go"
    exec 3<>"$name.go"
    for _ in 1 2 3; do
        ./watched "$scene" wait <"$name.go" >/dev/null 3>&- &
        targets+=($!)
        until is_ready $! "$scene"; do sleep 0.01; done
    done
    ids=${targets[0]},${targets[1]}
    (exec 3>&- && tool "$name" "${@:4}" "$flag" "$ids") &
    watcher=$!
    until grep -qs Tracing "$name.err"; do kill -0 $watcher; sleep 0.01; done
    exec 3>&-
    wait "${targets[@]}" $watcher
}
attached processes calls -p funccount :known_leaf
attached threads calls --tid funccount :known_leaf
attached thread-waits naps --tid runqlat -P
attached outlived outlives -p funccount :known_leaf
