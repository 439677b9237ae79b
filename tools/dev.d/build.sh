# Configuring and building the presets of CMakePresets.json.

folder_of() { if [[ $1 == release ]]; then echo "$build"; else echo "$build/$1"; fi; }

# configure PRESET [CMAKE_ARGS...]: does nothing if Ninja can keep the folder up to date itself.
configure() {
  local preset=$1 folder launcher=()
  shift
  folder=$(folder_of "$preset")
  if (($# == 0)) && [[ $folder/build.ninja -nt $root/CMakePresets.json ]]; then return; fi
  [[ $preset == release ]] || install_packages sanitizers || return
  if hash ccache 2>/dev/null; then launcher=(-DCMAKE_CXX_COMPILER_LAUNCHER=ccache); fi
  cmake -S "$root" --preset "$preset" -B "$folder" --log-level=WARNING "${launcher[@]}" "$@" >/dev/null
}

# exclusively NAME COMMAND...: runs it once no other tools/dev is at work on NAME in this build folder.
exclusively() {
  mkdir -p "$build/locks"
  (
    flock --nonblock 9 || { echo "Waiting for another job that uses $1" >&2 && flock 9; } || exit
    "${@:2}" 9>&- # A daemon that it starts must not inherit the lock.
  ) 9>"$build/locks/$1"
}

# compile PRESET [TARGET...]
compile() { exclusively "$1" configure_and_build "$@"; }

configure_and_build() {
  local preset=$1
  shift
  configure "$preset" &&
    CCACHE_BASEDIR=$root cmake --build "$(folder_of "$preset")" -j "$jobs" --target "${@:-all}" >&2
}

command_build() {
  need_packages build
  say "Building in $build"
  # The commands need every library, and no test.
  compile release "${@:-tools/all}" || die "the build failed"
}
