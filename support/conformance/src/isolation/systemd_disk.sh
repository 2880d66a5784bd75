# Builds a machine's disk at /tmp/root: $IMAGE under a layer in memory, with $USER_DATA as its seed.
require_own mnt net
umask 022

# The image may lie under /tmp.
cd "$IMAGE"
mount -n -t tmpfs layers /tmp
mkdir /tmp/{root,upper,work}
mount -n -t overlay overlay /tmp/root -o lowerdir=.,upperdir=/tmp/upper,workdir=/tmp/work

# Under chroot, so that no link in the image leads back to the host.
chroot /tmp/root bash -eu <<'END'
# It asks no metadata address, name server or package mirror.
rm -f /etc/cloud/cloud.cfg.d/90_dpkg.cfg /etc/resolv.conf /etc/apt/sources.list{,.d/*} /etc/ssh/ssh_host_*
cat >/etc/cloud/cloud.cfg.d/99_test.cfg <<CONFIG
datasource_list: [NoCloud]
network: {config: disabled}
growpart: {mode: "off"}
resize_rootfs: false
locale: false
apt: {preserve_sources_list: true}
ssh_genkeytypes: [ed25519]
system_info: {default_user: {name: $ACCOUNT}}
CONFIG
mkdir -p /var/lib/cloud/seed/nocloud
printf %s "$USER_DATA" >/var/lib/cloud/seed/nocloud/user-data
printf 'instance-id: test\nlocal-hostname: unnamed\n' >/var/lib/cloud/seed/nocloud/meta-data
: >/etc/machine-id
: >/etc/fstab
printf %s "$GPUS" >/etc/simulated-gpus
printf %s "$NVIDIA_SMI" >/usr/bin/nvidia-smi
chmod 755 /usr/bin/nvidia-smi
eval "$CHANGES"
END
