# Runs the machine whose disk is at /tmp/root, until it powers itself off or the input closes.
require_own mnt net

# systemd takes charge of the cgroups that it sees, so it is shown only a new folder of each.
groups=()
while IFS=: read -r _ controller path; do
  top=/sys/fs/cgroup/${controller#name=}
  [ -n "$controller" ] || [ -e /sys/fs/cgroup/cgroup.procs ] || top=/sys/fs/cgroup/unified
  [ "$controller" = cpuset ] || [ ! -d "$top$path" ] || groups+=("$(mktemp -d "$top$path/stado-test.XXXXXX")")
done </proc/self/cgroup
power_off() {
  kill -KILL "$machine" 2>/dev/null || :
  wait 2>/dev/null
  # The kernel takes a moment to empty a group.
  for group in "${groups[@]}"; do
    for _ in {1..50}; do
      find "$group" -depth -type d -delete 2>/dev/null && break
      sleep 0.1
    done
  done
}

run() {
  mount -n -t tmpfs -o mode=755 run /run
  mounts=$(awk '$3 ~ /^cgroup2?$/ { print $2, $3, $4 }' /proc/mounts)
  while read -r folder type options; do
    umount -n --lazy "$folder"
    mount -n -t "$type" -o "$options" cgroup "$folder"
  done <<<"$mounts"
  # A reboot ends it with this status.
  status=133
  while [ "$status" = 133 ]; do
    systemd-nspawn --quiet --boot --register=no --keep-unit --link-journal=no --resolv-conf=off \
      --timezone=off --console=passive --machine=machine --directory=/tmp/root </dev/null
    status=$?
  done
}
(
  for group in "${groups[@]}"; do echo $BASHPID >"$group/cgroup.procs"; done
  exec unshare --cgroup --mount --uts --ipc --pid --fork --kill-child --mount-proc \
    bash -c "$(declare -f run); run"
) &
machine=$!
trap power_off EXIT
