#!/usr/bin/env bash
# Profiles a whole guest with the daemon, across renewals, while a cgroup is busy.
set -eu
groups=/sys/fs/cgroup
mountpoint -q $groups || mount -t cgroup2 none $groups
echo +pids >$groups/cgroup.subtree_control
printf '[session-all]\ncollect = --interval 2s --renew 4s --store /run/profiles\n' >/run/daemon.conf
daemon=(plumb daemon --config /run/daemon.conf --base /run/daemon)
"${daemon[@]}" start
"${daemon[@]}" ping
"${daemon[@]}" -x >listing.before
cp split /run
mkdir $groups/busy
(echo $BASHPID >$groups/busy/cgroup.procs && exec /run/split 1000000) &
pid=$(sed -n '2s/,.*//p' listing.before)
# A new program has its stack elsewhere.
stack() { cut -d' ' -f28 "/proc/$pid/stat"; }
first=$(stack)
while [[ $(stack) == "$first" ]]; do sleep 0.5; done
renewed=$(date +%s)
until plumb export -i /run/profiles --format folded --since "@$renewed" 2>/dev/null | grep heavy >/dev/null; do sleep 0.5; done
"${daemon[@]}" -x >listing.after
"${daemon[@]}" stop
kill $!
cp -r /run/profiles .
