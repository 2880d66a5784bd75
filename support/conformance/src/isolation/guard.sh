set -eu

# Stops unless each named namespace differs from the test's.
require_own() {
  for kind in "$@"; do
    own=$(readlink "/proc/self/ns/$kind")
    if [[ $OUTER_NAMESPACES != *"$kind:"* || $OUTER_NAMESPACES == *"$own"* ]]; then
      echo "refusing to go on in the test's own $kind namespace" >&2
      exit 1
    fi
  done
}
