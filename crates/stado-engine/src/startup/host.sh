# shellcheck shell=sh disable=SC2154
# Checks a registered host's platform, and deletes its agent if the coordinator has another build.
[ "$(uname -sm)" = "Linux $arch" ] || { echo "it is $(uname -sm), and the agent is for Linux $arch"; exit 1; }
[ -e "build-$build" ] || rm -f stado build-*
: >"build-$build"
