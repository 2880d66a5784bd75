# shellcheck shell=sh
# The functions that are called from a job's script after each line and pipeline.

unset STADO_PRELUDE
__stado_strict=1

# Saves the status of the last command, and succeeds if the script should stop for it.
__stado_stops() {
  __stado_status=$?
  [ "$__stado_status" != 0 ] && [ -n "$__stado_strict" ]
}

__stado_restore() {
  return "$__stado_status"
}

# $1 describes the line, or is empty. Descriptor 9 is the script's standard error.
__stado_line() {
  if __stado_stops; then
    [ -z "$1" ] || printf 'stado: exit code %s from %s\n' "$__stado_status" "$1" >&9
    exit "$__stado_status"
  fi
  return "$__stado_status"
}

# Python and Node report a closed pipe as an exception. The log is written a moment later.
__stado_pipe_closed() {
  command -p sleep 0.2
  command -p tail -n 20 "${__stado_log-}" | command -p grep -qi -e 'broken pipe' -e EPIPE
}

# $1 has a letter for each command of a pipeline: g if it is grep, h if a later one stops reading
# early, and - otherwise. The other arguments are their statuses.
__stado_pipeline() {
  __stado_kinds=$1
  __stado_status=0
  shift
  while [ $# -gt 1 ]; do
    case $1:$__stado_kinds in
      0:* | 141:* | 120:h* | 1:g*) ;;
      1:h*) __stado_pipe_closed || __stado_status=1 ;;
      *) __stado_status=$1 ;;
    esac
    __stado_kinds=${__stado_kinds#?}
    shift
  done
  [ "$1" = 0 ] || __stado_status=$1
  return "$__stado_status"
}

# Shells other than bash have no PIPESTATUS, so pipefail is on for one pipeline at a time.
# shellcheck disable=SC3040
__stado_pipefail() {
  __stado_status=$?
  if (set -o pipefail) 2>/dev/null; then set "$1" pipefail; fi
  [ "$1" = +o ] && [ "$__stado_status" != 141 ] || __stado_status=0
  return "$__stado_status"
}

__stado_save_variables() {
  __stado_status=$?
  (
    umask 077
    command -p env -0 >|"${__stado_variables-}" || command -p cat /proc/self/environ >|"$__stado_variables"
  ) || :
  return "$__stado_status"
}
