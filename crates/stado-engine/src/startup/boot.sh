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
