#!/bin/bash
# Runs in the guest, in a directory that has plumb and split. It leaves each result in a file.
set -eu

mkdir /sys/fs/cgroup/{busy,empty}
plumb stat -e cs -G busy true 2>unprepared || :
plumb stat -e cs --all-cgroups true 2>partly-prepared
echo +pids >/sys/fs/cgroup/cgroup.subtree_control
taskset -c 1 setpriv --reuid 4321 ./split 1000000 &
busy=$!
echo $busy >/sys/fs/cgroup/busy/cgroup.procs
until [[ /proc/$busy/exe -ef split ]]; do sleep 0.1; done
# It runs only while it is measured: the guest's CPUs take turns, so it holds up all that needs both.
kill -STOP $busy
work=(bash -c "kill -CONT $busy; sleep 2; kill -STOP $busy")

for mode in no-aggr per-core per-die per-socket per-node; do
    for tool in plumb perf; do
        $tool stat -a --$mode -e cpu-clock,cs,cycles -I 100 --interval-count 1 2>$mode.$tool
        $tool stat -a --$mode -e cpu-clock -x, true 2>>$mode.$tool
        $tool stat -a --$mode -e cpu-clock -j true 2>>$mode.$tool
    done
done
plumb stat -x, -a -e cpu-clock "${work[@]}" 2>all
plumb stat -x, -C 1 -e cpu-clock "${work[@]}" 2>one-cpu
plumb stat -x, -a --per-thread -e task-clock "${work[@]}" 2>threads
plumb stat -x, -u 4321 -e task-clock "${work[@]}" 2>user
plumb stat -x, -e cpu-clock -G busy -e cpu-clock -G empty "${work[@]}" 2>cgroups
plumb stat -x, -e cpu-clock --all-cgroups sleep 0.1 2>all-cgroups
plumb stat -x, -a -e syscalls:sys_enter_perf_event_open,syscalls:sys_enter_ppoll --exclude-perf sleep 0.1 2>excluded
plumb stat record -a --per-socket -e cs -o counts.data true 2>stored
perf stat report -i counts.data 2>stored.perf

record() { plumb record -q -F 200 -o "$1.data" "${@:2}" "${work[@]}"; }
record all -a -g --all-cgroups --namespaces
record idle-cpu -C 0
record user -u 4321
record cgroup -e cpu-clock -G busy
for name in all idle-cpu user cgroup; do
    plumb script -i $name.data -G -F comm,ip,sym >$name.samples
done
perf script -i all.data -G -F comm,ip,sym >all.perf
plumb report -i all.data --no-children -g none -s cgroup,comm >by-cgroup
top() { plumb top -d 1000 -F 200 -E 1000 -s comm,sym "${@:2}" "${work[@]}" >"$1.top"; }
top all -a
top idle-cpu -C 0
top user -u 4321

# Nearly all of this is one function of the kernel, however slow the machine is.
zeros=(dd if=/dev/zero of=/dev/null bs=1M count=1000 status=none)
plumb record -q -e cpu-clock:k --kcore -o copied.data "${zeros[@]}"
plumb record -q -e cpu-clock:k -o running.data "${zeros[@]}"
for tool in plumb perf; do
    $tool annotate -i copied.data --stdio -n --percent-limit 30 >kcore.$tool
done
plumb annotate -i running.data --stdio -n --percent-limit 30 >kcore.running
plumb record -q -a -e syscalls:sys_enter_ppoll --exclude-perf -o excluded.data sleep 0.2
plumb script -i excluded.data -F comm >excluded.samples
plumb trace -C 1 -e openat -o cpu.calls sh -c 'taskset -c 1 cat /etc/passwd; taskset -c 0 cat /etc/group' >/dev/null
plumb trace -a -e openat,sched:sched_process_exec -o machine.calls cat /etc/passwd >/dev/null
plumb strace --engine bpf -f -o bpf.calls sh -c 'cat /etc/passwd >/dev/null; :'
plumb kallsyms ovl_lookup >module
setpriv --reuid 4321 plumb stat -a true 2>denied || :
