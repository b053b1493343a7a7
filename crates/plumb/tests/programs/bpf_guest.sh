#!/bin/bash
# Runs in the guest: the tools of bpf.sh, and those that need kprobes, a disk or the whole machine.
set -eu

# The shared directory is slow.
results=$PWD
mkdir /run/work
cp watched /run/work
cd /run/work
# shellcheck source=/dev/null
. "$(dirname "$0")/bpf.sh"

tool kernel-calls funccount '__*_sys_getppid' ./watched calls
tool kernel-naps funclatency -u do_nanosleep ./watched naps
# The kernel's own types lack a module's function, so this takes a return probe.
tool module-times funclatency ovl_mkdir mkdir /known{1,2,3}
tool machine-calls funccount -a '__*_sys_getppid' ./watched calls
tool aliased-times funclatency '__*_sys_getppid' ./watched calls
# This kernel's probes end with the first thread.
mkfifo silent
tool left funccount -d 2 :known_leaf ./watched outlives <>silent

modprobe loop
truncate -s 1M disk
disk=$(losetup --find --show disk)
reads=(dd "if=$disk" of=/dev/null iflag=direct bs=4k count=50)
tool reads biolatency -D "${reads[@]}"
tool machine-reads biolatency -a -D "${reads[@]}"
cp ./*.{json,out,err} "$results"
