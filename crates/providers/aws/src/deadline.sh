#!/bin/sh
# Runs at every boot, since a reboot forgets a scheduled shutdown.
file=/var/lib/stado-deadline
# A machine that is started again gets an hour at least, to deliver its results.
least=3600
if [ ! -s $file ]; then
  echo $(($(date +%s) + LIFETIME_SECONDS)) >$file
  least=0
fi
left=$(($(cat $file) - $(date +%s)))
shutdown -h +$((((left > least ? left : least) + 59) / 60))
