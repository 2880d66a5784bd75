# shellcheck shell=sh
# Installs what `python3 -m venv` needs, where the system's Python lacks it.
[ "$(command -v python3)" = /usr/bin/python3 ] && command -v apt-get >/dev/null || exit 0
! python3 -c 'import ensurepip' 2>/dev/null || exit 0
# With lists and downloads of its own, it holds no lock that a job's apt-get would not wait for.
own=$PWD/apt
mkdir -p "$own/lists/partial" "$own/archives/partial"
set -- -qq -o "Dir::State::Lists=$own/lists" -o "Dir::Cache=$own" -o APT::Sandbox::User=root
apt-get "$@" update
DEBIAN_FRONTEND=noninteractive NEEDRESTART_SUSPEND=1 \
  apt-get "$@" install -y --no-install-recommends python3-venv
rm -rf "$own"
