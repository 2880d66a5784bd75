# Follows hardware.sh, and adds what a vendor's image of a virtual machine has.
chroot . bash -eu <<'END'
if id ubuntu &>/dev/null; then userdel ubuntu 2>/dev/null; fi
useradd --create-home --shell /bin/bash --password '*' ubuntu
usermod --password '*' root
cat >/etc/ssh/sshd_config <<CONFIG
Include /etc/ssh/sshd_config.d/*.conf
HostKey /etc/ssh/ssh_host_ecdsa_key
HostKey /etc/ssh/ssh_host_ed25519_key
KbdInteractiveAuthentication no
PasswordAuthentication no
Subsystem sftp internal-sftp
Match User $OWNER
  PasswordAuthentication yes
CONFIG
rm -f /etc/ssh/sshd_config.d/*
END
