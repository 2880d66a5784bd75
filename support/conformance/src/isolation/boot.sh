# Becomes process 1 of a machine, on the disk that hardware.sh built.
require_own mnt net uts ipc pid
[ $$ = 1 ]

cd /tmp/root
mount -n -t tmpfs -o mode=755 run run
mount -n -t tmpfs tmp tmp
mount -n -t devpts -o newinstance,ptmxmode=666 devpts dev/pts
# Read-only, since /proc/sys and /proc/sysrq-trigger act on the host's kernel.
mount -n -t proc -o ro proc proc
mkdir run/host
pivot_root . run/host
cd /
umount -n --lazy /run/host
rmdir /run/host
hostname --file /etc/hostname
