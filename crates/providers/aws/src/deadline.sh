#!/bin/sh
# Runs at every boot, since a reboot forgets a scheduled shutdown.
file=/var/lib/stado-deadline
[ -s $file ] || echo $(($(date +%s) + LIFETIME_SECONDS)) >$file
left=$(($(cat $file) - $(date +%s)))
shutdown -h +$((left > 0 ? (left + 59) / 60 : 0))
