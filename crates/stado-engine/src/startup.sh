#!/bin/sh
# Starts the Stado agent, on a machine, in a container or on a registered host. Safe to run again.
# shellcheck disable=SC2154 # set by the next line but one
set -eu
@VARIABLES@
mkdir -p "$dir"
chmod 700 "$dir"
cd "$dir"
if [ "$kind" = machine ]; then
  if hostname "$name"; then
    echo "$name" >/etc/hostname || :
    grep -qw "$name" /etc/hosts || echo "127.0.1.1 $name" >>/etc/hosts || :
  fi
  keys=$(getent passwd "$user" | cut -d: -f6)/.ssh/authorized_keys
  install -d -m 700 -o "$user" "${keys%/*}" || :
  grep -qsF "$key" "$keys" || printf '\n%s\n' "$key" >>"$keys" || :
  chown "$user" "$keys" || :
else
  export STADO_WORKER_NAME="$name"
fi
if [ "$kind" = host ]; then
  [ "$(uname -sm)" = "Linux $arch" ] || { echo "it is $(uname -sm), and the agent is for Linux $arch"; exit 1; }
  [ -e "build-$build" ] || rm -f stado build-*
  : >"build-$build"
fi
for tool in curl flock setsid; do
  command -v $tool >/dev/null || { echo "$tool is not installed"; exit 1; }
done
cat >enrolment.new <<'END'
@ENROLMENT@
END
echo 'Authorization: Bearer @TOKEN@' >header
cat >boot.new <<'END'
#!/bin/sh
cd "${0%/*}" || exit
exec 9>boot.lock >>boot.log 2>&1
flock -n 9 || exit 0
echo $$ >boot.pid
[ ! -e removed ] || exit 0
export HOME="${HOME:-/root}"
# The pinned key takes the place of certificate checks.
call() {
  path=$1
  shift
  for address in @ADDRESSES@; do
    curl -fsSg --noproxy '*' -k --pinnedpubkey 'sha256//@PIN@' --connect-timeout 10 \
      -Y 1 -y 30 "$@" "https://$address/v1/agent/$path" && return
  done
}
abandon() {
  @SELF_RELEASE@
}
while :; do
  give_up=$(($(date +%s) + @PATIENCE@))
  until [ -x stado ]; do
    # With no agent there is nobody else to end a machine whose coordinator never comes.
    [ "$(date +%s)" -lt $give_up ] || { (abandon); give_up=$((give_up + 60)); }
    # Only the last try's complaints are kept.
    : >boot.log
    call binary -o stado.part && chmod +x stado.part && mv stado.part stado || sleep 1
  done
  ./stado agent --enrolled . 9>&- &
  trap 'kill $!; wait; exit' TERM
  wait $! && exit
  echo "the agent exited with status $?"
  tail -c 4000 boot.log >boot.tail
  call boot-failure -H @header --data-binary @boot.tail
  sleep 2
done
END
chmod +x boot.new
mv enrolment.new enrolment.json
mv boot.new boot
if [ "$kind" = machine ] && [ -d /run/systemd/system ]; then
  cat >/etc/systemd/system/stado-agent.service <<END
[Unit]
Description=Stado agent
# At a shutdown these stay up until the agent has delivered its jobs' checkpoints.
After=network.target ssh.service systemd-user-sessions.service
[Service]
ExecStart=$dir/boot
Restart=on-failure
# SIGTERM goes to the agent alone, which stops the jobs itself.
KillMode=mixed
OOMPolicy=continue
LimitNOFILE=1048576
[Install]
WantedBy=multi-user.target
END
  systemctl daemon-reload && systemctl enable --now --no-block stado-agent.service && exit
fi
setsid "$dir/boot" </dev/null >/dev/null 2>&1 &
