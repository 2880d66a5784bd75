#!/bin/sh
# The two commands of Skarbiec's program that Stado runs. The vault is a folder, with one for each
# item inside.
set -eu
cd "$SKARBIEC_VAULT_FILE"
printf '%s\n' "$*" >>.calls
case $1 in
list)
    comma=
    printf '['
    for item in */; do
        [ -d "$item" ] || continue
        tags=$(sed 's/.*/"&"/' "$item/tags" | paste -sd, -)
        printf '%s{"id": "%s", "state": "active", "revision": %s, "tags": [%s], "deleted": false}' \
            "$comma" "${item%/}" "$(wc -l <"$item/revisions")" "$tags"
        comma=,
    done
    echo ']'
    ;;
set-json)
    payload=$(cat)
    for part in '"schema":"skarbiec.item.v2"' "\"kind\":\"$4\"" '"fields":{"' '"context":{}'; do
        case $payload in
        *"$part"*) ;;
        *) echo "the payload lacks $part" >&2 && exit 1 ;;
        esac
    done
    [ ! -e .read-only ] || { printf 'cannot store %s\n' "$payload" >&2 && exit 1; }
    mkdir -p "$2"
    printf '%s' "$payload" >"$2/draft"
    mv "$2/draft" "$2/payload"
    echo >>"$2/revisions"
    if [ "${5-}" = --tags ]; then echo "$6" >"$2/tags"; fi
    printf '{"ok": true, "id": "%s", "kind": "%s"}\n' "$2" "$4"
    ;;
*) echo "unknown command $1" >&2 && exit 2 ;;
esac
