#!/usr/bin/env bash
# boot-node.sh NAME ROOTFS HIERARCHY...
# PID 1 of a node, in its new namespaces and its own folder. It mounts the node's file system and then only reaps orphans.
set -euo pipefail
name=$1 rootfs=$2
shift 2
echo "$name" >/proc/sys/kernel/hostname

mkdir lower upper work root var-lib
mount --bind -o ro "$rootfs" lower
mount -t overlay -o lowerdir=lower,upperdir=upper,workdir=work overlay root
# containerd's own overlays cannot have an overlay beneath them.
mount --bind var-lib root/var/lib
cd root
mount -t tmpfs tmpfs run
mount -t proc proc proc
mount -t sysfs -o ro sysfs sys

mount -t tmpfs -o mode=755 tmpfs dev
cp --archive /dev/{full,null,random,tty,urandom,zero} dev
mkdir dev/pts dev/shm
mount -t devpts -o newinstance,ptmxmode=666 devpts dev/pts
ln -s pts/ptmx dev/ptmx
ln -s /proc/self/fd dev/fd
# The kubelet insists on a kernel log, and would report the machine's OOM kills as its own.
ln -s null dev/kmsg

# Only the sysctls of the node's own namespaces can be written. CRIU sets those under kernel/.
mount --bind proc/sys proc/sys
for own in net kernel/{ns_last_pid,hostname,domainname}; do
  mount --bind "proc/sys/$own" "proc/sys/$own"
done
mount -o remount,bind,ro proc/sys
# The kubelet does not start unless it reads these values.
while read -r key value; do
  echo "$value" >"run/${key//\//.}"
  mount --bind -o ro "run/${key//\//.}" "proc/sys/$key"
done <<'END'
kernel/keys/root_maxbytes 25000000
kernel/keys/root_maxkeys 1000000
kernel/panic 10
kernel/panic_on_oops 1
vm/overcommit_memory 1
vm/panic_on_oom 0
END
echo 1 >proc/sys/net/ipv4/ip_forward

# In the new cgroup namespace, each hierarchy begins at the node's cgroup, which cAdvisor then reports as "/".
mount -t tmpfs -o mode=755 tmpfs sys/fs/cgroup
for hierarchy; do
  folder=sys/fs/cgroup/${hierarchy#name=}
  mkdir "$folder"
  mount -t cgroup -o "${hierarchy/#name=/none,name=}" cgroup "$folder"
  if [[ $hierarchy == *,* ]]; then
    for controller in ${hierarchy//,/ }; do ln -s "$hierarchy" "sys/fs/cgroup/$controller"; done
  fi
done
# The kubelet gives pods every online core, so only the node's own may look online.
cat sys/fs/cgroup/cpuset/cpuset.cpus >run/cpus-online
mount --bind -o ro run/cpus-online sys/devices/system/cpu/online

echo "127.0.0.1 localhost $name" >etc/hosts
echo "nameserver 127.0.0.1" >etc/resolv.conf
tr -d - </proc/sys/kernel/random/uuid >etc/machine-id

mkdir host
pivot_root . host
export PATH=/usr/sbin:/usr/bin
cd /
umount --lazy /host
mount --make-rshared /
touch /run/node-booted
sleep infinity
