# shellcheck shell=sh disable=SC2154
# Installs a systemd unit, so that the agent restarts after a reboot and can deliver at a shutdown.
if [ -d /run/systemd/system ]; then
  cat >/etc/systemd/system/stado-agent.service <<END
[Unit]
Description=Stado agent
# At a shutdown these stay up until the agent has delivered its jobs' checkpoints.
After=network.target ssh.service sshd.service ssh.socket systemd-user-sessions.service
[Service]
# SELinux does not let systemd execute a file under /var/lib.
ExecStart=/bin/sh $dir/boot
Restart=on-failure
# SIGTERM goes to the agent alone, which stops the jobs itself.
KillMode=mixed
TimeoutStopSec=150
OOMPolicy=continue
TasksMax=infinity
[Install]
WantedBy=multi-user.target
END
  if systemctl daemon-reload && systemctl enable --now --no-block stado-agent.service; then
    for _ in $(seq 15); do
      sleep 1
      ! grep -qs "$dir/boot" "/proc/$(cat boot.pid 2>&-)/cmdline" || exit 0
    done
  fi
fi
