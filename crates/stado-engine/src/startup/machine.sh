# shellcheck shell=sh disable=SC2154
# Prepares a rented machine: its host name, SSH forwarding and the coordinator's SSH key.
if hostname "$name"; then
  echo "$name" >/etc/hostname || :
  grep -qw "$name" /etc/hosts || echo "127.0.1.1 $name" >>/etc/hosts || :
fi
# The agent is downloaded through a forwarded port. A Match block or an earlier line would overrule the
# drop-in, and older servers read no drop-ins, so every line that forbids forwarding is disabled too.
(
  c=/etc/ssh/sshd_config
  ours=$c.d/00-stado.conf
  [ ! -e $ours ] || exit
  sed -Ei 's/^\s*(AllowTcpForwarding|DisableForwarding|PermitListen)\b/#&/I' $c $c.d/*.conf
  mkdir -p $c.d /run/sshd
  echo AllowTcpForwarding yes >$ours
  if /usr/sbin/sshd -t; then kill -HUP "$(cat /run/sshd.pid)"; else rm $ours; fi
) 2>sshd.log || :
keys=$(getent passwd "$user" | cut -d: -f6)/.ssh/authorized_keys
install -d -m 700 -o "$user" "${keys%/*}" || :
# For root, cloud-init installs the key with options that forbid everything.
grep -qsxF "$key" "$keys" || { sed -i "\|$key|d" "$keys"; printf '\n%s\n' "$key" >>"$keys"; } 2>&- || :
chown "$user" "$keys" || :
