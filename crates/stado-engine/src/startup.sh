#!/bin/bash
# Starts the Stado agent on this machine. Safe to run again.
set -eu
mkdir -p /var/lib/stado
chmod 700 /var/lib/stado
cd /var/lib/stado
name=@NAME@
if hostname "$name"; then
  echo "$name" >/etc/hostname || true
  grep -qw "$name" /etc/hosts || echo "127.0.1.1 $name" >>/etc/hosts || true
fi
cat >enrolment.json <<'END'
@ENROLMENT@
END
echo 'Authorization: Bearer @TOKEN@' >header
cat >boot.new <<'END'
#!/bin/bash
cd /var/lib/stado || exit
exec 9>boot.lock >>boot.log 2>&1
flock -n 9 || exit 0
export HOME=${HOME:-/root}
# The pinned key takes the place of certificate checks.
call() {
  curl -fsSg --noproxy '*' --insecure --pinnedpubkey 'sha256//@PIN@' --connect-timeout 10 \
    --speed-limit 1 --speed-time 30 "${@:2}" 'https://@ADDRESS@/v1/agent/'"$1"
}
until [ -x stado ]; do
  call binary -o stado.part && chmod +x stado.part && mv stado.part stado || sleep 2
done
until ./stado agent --enrolled . 9>&-; do
  echo "the agent exited with status $?"
  tail -c 4000 boot.log | call boot-failure -H @header --data-binary @-
  sleep 2
done
END
chmod +x boot.new
mv boot.new boot
if [ -d /run/systemd/system ]; then
  cat >/etc/systemd/system/stado-agent.service <<'END'
[Unit]
Description=Stado agent
[Service]
ExecStart=/var/lib/stado/boot
Restart=on-failure
OOMPolicy=continue
LimitNOFILE=1048576
[Install]
WantedBy=multi-user.target
END
  systemctl daemon-reload && systemctl enable --now --no-block stado-agent.service && exit
fi
setsid /var/lib/stado/boot </dev/null >/dev/null 2>&1 &
