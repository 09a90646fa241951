# shellcheck shell=bash
# Sourced by the other scripts. Sets `root` to the repository, and exports where the tools are.

root=$(dirname -- "$(dirname -- "$(readlink -f -- "${BASH_SOURCE[0]}")")")
TRIMTAB_TOOLS=$(realpath --canonicalize-missing -- "${TRIMTAB_TOOLS:-$root/.tools}")
export TRIMTAB_TOOLS

# Runs scripts/setup with the given arguments, and points ONNX Runtime's loader at the result.
set_up() {
  "$root/scripts/setup" "$@"
  export ORT_DYLIB_PATH=$TRIMTAB_TOOLS/lib/libonnxruntime.so
}
