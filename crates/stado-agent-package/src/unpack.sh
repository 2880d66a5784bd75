#!/bin/sh
# The Stado agent. Its files follow this script, each compressed with gzip.
set -e
cd "${0%/*}"
dir=./program-@DIGEST@
# A name, the distance from the end of this file, and a length.
unpack() { tail -c "$2" "./${0##*/}" 2>/dev/null | head -c "$3" | gzip -d >"program-new/$1"; }
if [ ! -d "$dir" ]; then
  rm -rf program-*
  mkdir program-new
  @UNPACKING@
  chmod +x program-new/*
  sync program-new/*
  mv program-new "$dir"
fi
exec "$dir/stado" @ARGUMENTS@ "$@"
