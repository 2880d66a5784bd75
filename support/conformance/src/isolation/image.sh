# Follows hardware.sh, and leaves what the container's image holds. See image.rs for the names.
chroot . bash -eu <<'END'
echo 3f9c1a7be204 >/etc/hostname
rm -f /usr/{bin,sbin}/{systemctl,shutdown,poweroff,reboot,halt} /usr/bin/{apt-get,websocat}
usermod --password '!' root

hide() {
  mkdir -p "/var/lib/packages/$1"
  cp --parents "${@:2}" "/var/lib/packages/$1"
  rm "${@:2}"
}
case $IMAGE in simulated/debian* | simulated/no-tools)
  hide openssh-server /usr/sbin/sshd /usr/bin/ssh-keygen
  hide curl /usr/bin/curl
  hide websockify /usr/bin/websockify
  mkdir /var/lib/packages/ca-certificates
esac
case $IMAGE in simulated/debian*)
  if [ "$IMAGE" = simulated/debian-locked ]; then echo 2; else echo 0; fi >/var/lib/locked-calls
  cat >/usr/bin/apt-get <<'STUB'
#!/bin/sh
echo apt-get "$@" >>/var/log/stub-calls.log
locked=$(cat /var/lib/locked-calls)
if [ "$locked" -gt 0 ]; then
  echo $((locked - 1)) >/var/lib/locked-calls
  echo 'E: Could not get lock /var/lib/dpkg/lock-frontend' >&2
  exit 100
fi
for word; do
  case $word in
    update) touch /var/lib/package-lists ;;
    install | -* | *=*) ;;
    *) [ -e /var/lib/package-lists ] && cp -R "/var/lib/packages/$word/." / || exit 100 ;;
  esac
done
STUB
  chmod 755 /usr/bin/apt-get
esac
END
