#!/bin/bash
# Runs in the guest: `calls` in the usual kernel, and `delays` in the real-time one. It leaves each
# result in a file, and the messages in NAME.err.
# shellcheck disable=SC2016 # The commands that plumb runs expand their own words.
set -eu

export tracefs=/sys/kernel/tracing
mkdir /run/results
cd /run/results
trap 'cp /run/results/*[!~] /scratch' EXIT

settings() (
    cd $tracefs
    ls instances
    grep -rs '' current_tracer tracing_{on,cpumask,thresh} trace_{clock,options} max_graph_depth \
        buffer_size_kb set_ftrace_* set_graph_* options osnoise hwlat_detector trace \
        /sys/block/ram0/trace/enable /run/plumb || :
)

run() { plumb ftrace "${@:2}" >"$1" 2>"$1.err"; }

refused() { if plumb ftrace "$@" 2>>refusals; then return 1; fi; }

# Does the work while plumb is stopped, so that the kernel can print the very same events first.
frozen() {
    local place=$tracefs/instances/plumb_$PPID option
    [[ $(<"$place/current_tracer") != nop ]] || place=$tracefs
    kill -STOP $PPID
    until [[ $(</proc/$PPID/stat) == *') T '* ]]; do :; done
    echo 1 >"$place/tracing_on"
    eval "$2"
    echo 0 >"$place/tracing_on"
    for option in $3; do echo "$option" >"$place/trace_options"; done
    cat "$place/trace" >"$1.kernel"
    for option in $3; do [[ $option == no* ]] || echo "no$option" >"$place/trace_options"; done
    kill -CONT $PPID
}
export -f frozen

# NAME WORK OPTIONS-OF-THE-KERNEL FLAGS...
beside_kernel() { run "$1" -D 999999 "${@:4}" bash -c 'frozen "$@"' - "$1" "$2" "$3"; }

# Each of them is one call of write_null.
export writes='dd if=/dev/zero of=/dev/null bs=1 status=none count'

# A command that lets a waiting process run, and ends with it. Its own calls are not to be traced.
release() { echo "$writes=2; echo >go~; while [[ -e /proc/$1 ]]; do sleep 0.05; done"; }

calls() {
    local work='mkdir /a; taskset -c 0 rmdir /a; mkdir /a; rmdir /a' tracer
    local functions=(-T 'vfs_??dir' -T 'ovl_??dir' -T 'ovl_create*' -T 'shmem_??dir' -T '*_sys_??dir')
    beside_kernel function "$work" noirq-info "${functions[@]}" -N shmem_rmdir --inherit
    beside_kernel stacks "$work" '' -T vfs_mkdir --func-opts call-graph,irq-info -a
    beside_kernel graph "$work" '' "${functions[@]}" -G vfs_mkdir -G '*_sys_rmdir' -g ovl_rmdir --inherit
    beside_kernel verbose "$work" 'funcgraph-proc funcgraph-abstime latency-format' \
        -t function_graph "${functions[@]}" --graph-opts verbose,depth=2,noirqs -a
    beside_kernel lost "taskset -c 0 $writes=3000" '' -T write_null -m 16K --inherit

    run alone -T write_null bash -c "echo >/dev/null; $writes=5; exit 7" || echo $? >alone.status
    run one-cpu -T write_null -C 1 bash -c "taskset -c 0 $writes=3; taskset -c 1 $writes=4"
    run slow -t function_graph -T 'do_nanosleep' -T write_null --graph-opts thresh=400000 --inherit \
        bash -c "$writes=3; sleep 0.5"
    run latency latency -T do_nanosleep sleep 0.3
    mkfifo go~
    bash -c "read -r <go~; exec $writes=1000" &
    run nanoseconds latency -n -T write_null --tid $! bash -c "$(release $!)"
    run listed -F 'vfs_*dir & !*rm*'

    bash -c "read -r <go~; exec $writes=6" &
    run attached -T write_null -p $! bash -c "$(release $!)"

    run blk -t blk --device ram0 dd if=/dev/zero of=/dev/ram0 bs=4K count=3 seek=1 oflag=direct status=none

    refused -t timerlat true
    refused -T no_such_function true
    refused -t blk --device /dev/null true
    echo vfs_read >$tracefs/set_ftrace_filter
    refused -G vfs_write true
    cat $tracefs/set_ftrace_filter >others-filter
    echo >$tracefs/set_ftrace_filter
    settings >settings.ended

    local endless=(ftrace -T write_null -p)
    bash -c 'while echo >/dev/null; do sleep 0.1; done' &
    plumb "${endless[@]}" $! >/dev/full 2>full.err || echo $? >full.status
    settings >settings.full
    plumb "${endless[@]}" $! | head -n 1 >pipe
    settings >settings.pipe
    prlimit --nofile=9 plumb "${endless[@]}" $! 2>>refusals || :
    while compgen -G '/run/plumb/undo/*' >/dev/null; do sleep 0.1; done
    settings >settings.descriptors
    local target=$!
    plumb "${endless[@]}" $target >death &
    until grep -q write_null death; do sleep 0.1; done
    kill -KILL $target
    wait $!
    settings >settings.death

    # Without job control, bash has its background commands ignore Ctrl-C.
    set -m
    for ending in INT KILL janitor; do
        plumb ftrace -G write_null -T write_null -m 64K -C 0,1 --graph-opts depth=3 >"$ending" &
        tracer=$!
        until grep -q write_null "$ending"; do echo >/dev/null; done
        case $ending in
        INT)
            refused latency -T vfs_read true
            kill -INT $tracer
            ;;
        KILL) kill -KILL $tracer ;;
        janitor) kill -KILL "$(tr -d ' ' <"/proc/$tracer/task/$tracer/children")" $tracer ;;
        esac
        wait $tracer || echo $? >"$ending.status"
        case $ending in
        KILL) while compgen -G '/run/plumb/undo/*' >/dev/null; do sleep 0.1; done ;;
        janitor) run next latency -a -T simple_read_from_buffer true ;;
        esac
        settings >"settings.$ending"
    done
}

delays() {
    beside_kernel timerlat 'sleep 0.5' '' -t timerlat --period 20ms -C 1
    beside_kernel osnoise 'sleep 1' '' -t osnoise --period 100ms --runtime 20ms
    beside_kernel hwlat 'sleep 1' '' -t hwlat --period 100ms --runtime 20ms --threshold 1us

    cp /scratch/long_wait /run
    run wakeup_rt -t wakeup_rt /run/long_wait
    run wakeup -t wakeup -T '*schedule*' sleep 0.1
    run wakeup_dl -t wakeup_dl chrt -d -T 5000000 -P 10000000 0 sleep 0.1
    run no-wakeup -t wakeup_dl true
    refused -t hwlat --period 1ms --runtime 1ms true
    settings >settings.ended
}

modprobe brd rd_nr=1
# The kernel's buffer has no size until its first use.
echo 1408 >$tracefs/buffer_size_kb
settings >settings.before
"$1"
