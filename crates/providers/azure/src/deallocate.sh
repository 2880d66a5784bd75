#!/bin/sh
# Deallocates this machine, as its own identity. One that only powers off is billed in full.
set -eu
answer=$(curl -fsS -m 60 --noproxy '*' -H 'Metadata: true' \
  '@METADATA@/metadata/identity/oauth2/token?api-version=2018-02-01&resource=https://management.azure.com/')
token=$(printf %s "$answer" | sed -n 's/.*"access_token" *: *"\([^"]*\)".*/\1/p')
printf 'Authorization: Bearer %s\n' "$token" | curl -fsS -m 60 -H @- -d '' '@URL@'
