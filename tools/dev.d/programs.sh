# The servers that the demo, the tests and the benchmarks run. Installing their packages would start
# them, and start them again at every boot, so the packages are unpacked under build/ instead.

programs_folder=$build/programs

# The packages that hold each program. Redis's server is a link to a file of redis-tools.
declare -A program_packages=(
  [etcd]='etcd-server'
  [memcached]='memcached'
  [nats-server]='nats-server'
  [nginx]='nginx'
  [redis-server]='redis-server redis-tools'
  [systemd-analyze]='systemd'
)

# Prints the libraries among the dependencies of the packages in some .deb files, one on each line.
libraries_of() {
  local file
  for file; do dpkg-deb --show --showformat "\${Pre-Depends},\${Depends}," "$file"; done |
    tr , '\n' | sed -n 's/^ *\(lib.*\)/\1/p' | grep -v -- -perl | sort -u
}

download_packages() { (cd "$1" && apt-get -qq -o APT::Sandbox::User=root download "${@:2}"); }

# unpack_programs NAME...: links each into $programs_folder/bin.
unpack_programs() {
  local name file names=() packages=() libraries=()
  local downloads=$programs_folder/downloads files=$programs_folder/files
  for name; do
    read -r -a names <<<"${program_packages[$name]}"
    packages+=("${names[@]}")
  done
  say "Unpacking in $programs_folder: ${packages[*]}"
  rm -rf "$downloads"
  mkdir -p "$downloads" "$programs_folder/bin"
  download_packages "$downloads" "${packages[@]}" 2>/dev/null ||
    { update_package_lists && download_packages "$downloads" "${packages[@]}"; } || return

  # Libraries start nothing, so they are installed as usual. That takes root only if one is missing.
  mapfile -t libraries < <(libraries_of "$downloads"/*.deb)
  if [[ $(LC_ALL=C apt-get -s --no-install-recommends satisfy "${libraries[@]}") == *$'\n'Inst\ * ]]; then
    apt_get satisfy -y --no-install-recommends "${libraries[@]}" || return
  fi
  for file in "$downloads"/*.deb; do dpkg-deb --extract "$file" "$files" || return; done
  for name; do
    for file in "$files"/{usr/,}{bin,sbin}/"$name"; do
      [[ ! -x $file ]] || ln -sf "../files${file#"$files"}" "$programs_folder/bin/$name"
    done
  done
  rm -r "$downloads"
}

# Debian 12 has no Valkey, so it comes from conda-forge, where micromamba is installed. Only the one
# program is linked, since the package also calls it redis-server.
provide_valkey() {
  if ! hash micromamba 2>/dev/null; then
    echo "tools/dev: there is no valkey-server, nor micromamba to fetch it. What needs it is skipped" >&2
    return
  fi
  install_once "$programs_folder/valkey" from_conda_forge valkey-server=9.1.0
  mkdir -p "$programs_folder/bin"
  ln -sf ../valkey/bin/valkey-server "$programs_folder/bin/valkey-server"
}

# provide_programs NAME...: puts each on the PATH. One that the host has is used as it is.
provide_programs() {
  local name missing=()
  [[ :$PATH: == *:$programs_folder/bin:* ]] || PATH=$PATH:/usr/sbin:/sbin:$programs_folder/bin
  for name; do
    hash "$name" 2>/dev/null && continue
    if [[ $name == valkey-server ]]; then provide_valkey; else missing+=("$name"); fi
  done
  if ((${#missing[@]} > 0)); then
    if has_apt; then
      unpack_programs "${missing[@]}" || return
    else
      echo "tools/dev: this system has no apt. What needs these is skipped: ${missing[*]}" >&2
    fi
  fi
  # Our units name systemd's own targets, which an unpacked systemd would not find.
  if [[ $(command -v systemd-analyze) == "$programs_folder"/* ]]; then
    name=lib/systemd/system
    export SYSTEMD_UNIT_PATH=$programs_folder/files/$name:$programs_folder/files/usr/$name:
  fi
}

need_programs() {
  provide_programs "$@" || die "cannot unpack the packages named above; install them, then retry"
}
