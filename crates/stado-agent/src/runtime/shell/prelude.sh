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

# Whether a command before a pipe failed, given its status and its kind: g if it is grep, l if it
# is a lookup that may find nothing, h if a later command stops reading early, and - otherwise.
__stado_has_failed() {
  case $1:$2 in
    0:* | 141:* | 120:h* | 1:g* | [12]:l*) return 1 ;;
    1:h*) ! __stado_pipe_closed ;;
  esac
}

# $1 has the kind of each command of a pipeline. The other arguments are their statuses.
__stado_pipeline() {
  __stado_kinds=$1
  __stado_status=0
  shift
  while [ $# -gt 1 ]; do
    if __stado_has_failed "$1" "$__stado_kinds"; then __stado_status=$1; fi
    __stado_kinds=${__stado_kinds#?}
    shift
  done
  [ "$1" = 0 ] || __stado_status=$1
  return "$__stado_status"
}

# Only bash has PIPESTATUS. In other shells a failure goes through a file, numbered by $1.
__stado_stage() {
  __stado_status=$?
  if __stado_has_failed "$__stado_status" "$2"; then echo "$__stado_status" >"$__stado_log.$1"; fi
}

__stado_stages() {
  __stado_status=$?
  if [ -e "$__stado_log.$1" ]; then
    [ "$__stado_status" != 0 ] || read -r __stado_status <"$__stado_log.$1"
    command -p rm "$__stado_log.$1"
  fi
  return "$__stado_status"
}

# A subshell cannot wait for the children of the shell around it. These three are for bash only.
# shellcheck disable=SC3028
__stado_own_children() {
  [ "${__stado_owner-}" = "$BASHPID" ] || __stado_children=
  __stado_owner=$BASHPID
}

__stado_started() {
  __stado_own_children
  __stado_children="$! $__stado_children"
}

# A bare `wait` always succeeds. This returns the status of the first command that failed.
__stado_wait() {
  __stado_own_children
  __stado_failure=0
  eval "set -- $__stado_children"
  for __stado_child; do
    wait "$__stado_child" && continue
    __stado_failure=$?
    # A trap has interrupted the wait.
    if kill -0 "$__stado_child" 2>/dev/null; then return "$__stado_failure"; fi
  done
  __stado_children=
  wait && return "$__stado_failure"
}

__stado_save_variables() {
  __stado_status=$?
  (
    umask 077
    command -p env -0 >|"${__stado_variables-}" || command -p cat /proc/self/environ >|"$__stado_variables"
  ) || :
  return "$__stado_status"
}
