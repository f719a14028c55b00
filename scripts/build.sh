# shellcheck shell=bash
# Source this from the project's root.

# build FOLDER TARGET [CMAKE_OPTION...]: shows progress on a terminal, and otherwise only errors.
build() {
  local quiet=()
  [ -t 1 ] || quiet=(--quiet)
  echo "Building in $1/"
  # Files share most of their templates, so compiling them in batches is much quicker.
  cmake -S . -B "$1" -G Ninja -DCMAKE_UNITY_BUILD=ON -DCMAKE_UNITY_BUILD_BATCH_SIZE=16 "${@:3}" \
    > /dev/null
  ninja -C "$1" -j "$(nproc)" "${quiet[@]}" "$2"
}

# Makes build/casement, the library and the examples.
build_release() { build build all -DCMAKE_BUILD_TYPE=Release -DCASEMENT_SANITIZE=; }
