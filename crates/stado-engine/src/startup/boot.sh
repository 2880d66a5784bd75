# shellcheck shell=sh
# Writes `boot`, which downloads the agent and keeps it running.
for tool in curl flock gzip setsid; do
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
export HOME="${HOME:-/root}" @EXPORTS@
# The pinned key replaces certificate checks.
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
  expiry=$(($(date +%s) + @DOWNLOAD_TIMEOUT@))
  until [ -x stado ]; do
    # Without an agent, only this script can end a machine that never reaches its coordinator.
    [ "$(date +%s)" -lt $expiry ] || { (abandon); expiry=$((expiry + 60)); }
    # Keep only the errors of the last try.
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
