# shellcheck shell=sh disable=SC2154
# The variables key, bridge_port and script are set above this.
give_up() {
  printf '\nstado-boot-failed: %s\n' "$*"
  # Vendors start a container again when it exits, so it stays long enough for its log to be read.
  sleep 120
  exit 1
}
have() { command -v "$1" >/dev/null 2>&1; }
keep_running() { while :; do "$@"; sleep 1; done & }
[ "$(id -u)" = 0 ] || give_up "the image does not run as root; use one that does"
PATH=$PATH:/usr/local/sbin:/usr/sbin:/sbin

missing=
have sshd || missing="$missing openssh-server"
have curl || missing="$missing curl"
[ -z "$bridge_port" ] || have websocat || have websockify || missing="$missing websockify"
if [ -n "$missing" ]; then
  have apt-get || give_up "the image lacks$missing and has no apt-get; add them, or use a Debian or Ubuntu image"
  tries=0
  # An update fails for one stale source of many, which older CUDA images have.
  # shellcheck disable=SC2086 # a list of packages
  until apt-get update -qq; DEBIAN_FRONTEND=noninteractive apt-get install -qq -y \
    --no-install-recommends -o DPkg::Lock::Timeout=60 ca-certificates $missing; do
    tries=$((tries + 1))
    [ "$tries" -lt 6 ] || give_up "apt-get could not install$missing; see the lines above"
    sleep "$tries"
  done
fi

dir=/var/lib/stado
mkdir -p "$dir" /run/sshd
chmod 700 "$dir"
printf '%s\n' "$key" >"$dir/authorized_keys"
[ -f "$dir/ssh_host_key" ] || ssh-keygen -q -t ed25519 -N '' -f "$dir/ssh_host_key"
# sshd refuses even a key for an account that is marked as locked.
! grep -qs '^root:!' /etc/shadow || sed -i 's/^root:![^:]*/root:*/' /etc/shadow
listen=0.0.0.0
[ -z "$bridge_port" ] || listen=127.0.0.1
set -- "$(command -v sshd)" -f /dev/null -h "$dir/ssh_host_key" -o "ListenAddress=$listen" \
  -o "AuthorizedKeysFile=$dir/authorized_keys" -o AuthenticationMethods=publickey \
  -o AllowUsers=root -o PidFile=none -o ClientAliveInterval=10 -o 'Subsystem=sftp internal-sftp'
problem=$("$@" -t 2>&1) || give_up "the image's sshd cannot start: $problem"
keep_running "$@" -D -e
if [ -n "$bridge_port" ] && have websocat; then
  keep_running websocat --binary -E "ws-l:[::]:$bridge_port" tcp:127.0.0.1:22
elif [ -n "$bridge_port" ]; then
  keep_running websockify "[::]:$bridge_port" 127.0.0.1:22
fi
# Only this shell receives a stop signal, and the container ends with it. The script's agent keeps
# its lock until it has saved its jobs' work.
trap 'kill "$(cat "$dir/agent.lock")"; flock "$dir/agent.lock" true; exit' TERM
sh -c "$script" || give_up "the startup script failed; see the lines above"
wait
