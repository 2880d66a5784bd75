# Builds a machine's disk at /tmp/root, in memory and in a mount namespace of its own.
require_own mnt net
umask 022

mount -n -t tmpfs layers /tmp
cd /tmp
mkdir root local
mount -n -t tmpfs -o mode=755 root root
for folder in usr etc; do
  mkdir "$folder.upper" "$folder.work" "root/$folder"
  mount -n -t overlay overlay "root/$folder" \
    -o "lowerdir=/$folder,upperdir=/tmp/$folder.upper,workdir=/tmp/$folder.work"
done
mkdir local/bin local/sbin
mount -n --bind local root/usr/local

cd root
ln -s usr/bin usr/sbin usr/lib usr/lib64 .
mkdir -p dev/pts home opt proc root run tmp var/log var/lib/cloud
mkdir -m 1777 dev/shm var/tmp
# New nodes and not the host's, whose owner and mode a script could change.
mknod -m 666 dev/null c 1 3
mknod -m 666 dev/zero c 1 5
mknod -m 666 dev/random c 1 8
mknod -m 666 dev/urandom c 1 9
ln -s /proc/self/fd dev/fd
ln -s pts/ptmx dev/ptmx
ln -s fd/0 dev/stdin
ln -s fd/1 dev/stdout
ln -s fd/2 dev/stderr

# Under chroot, so that no link in /usr or /etc leads back to the host.
chroot . bash -eu <<'END'
rm -f /etc/hostname /etc/hosts /etc/resolv.conf /etc/ssh/ssh_host_* /etc/ssh/sshd_config
echo unnamed >/etc/hostname
echo '127.0.0.1 localhost' >/etc/hosts
printf %s "$GPUS" >/etc/simulated-gpus
touch /var/log/stub-calls.log

# Each job takes a core, so a machine of several GPUs must not seem to have only this host's.
if [ -n "${CORES-}" ]; then
  cc -shared -fPIC -DCORES="$CORES" -o /usr/lib/simulated-cores.so -x c - <<'C'
int sched_getaffinity(int pid, unsigned long bytes, unsigned char *mask) {
  for (unsigned long i = 0; i < bytes; i++) mask[i] = 0;
  for (unsigned long i = 0; i < CORES && i / 8 < bytes; i++) mask[i / 8] |= 1 << i % 8;
  return 0;
}
C
  echo /usr/lib/simulated-cores.so >/etc/ld.so.preload
fi

stub() {
  rm -f "/usr/sbin/$1" "/usr/bin/$1"
  printf '#!/bin/sh\n%s\n' "$2" >"/usr/bin/$1"
  chmod 755 "/usr/bin/$1"
  ln -s "../bin/$1" "/usr/sbin/$1"
}
for name in shutdown poweroff reboot halt systemctl; do
  stub "$name" "echo $name \"\$@\" >>/var/log/stub-calls.log"
done
stub nvidia-smi "$NVIDIA_SMI"
END
