# What comes from PyPI, npm and conda-forge, into build/. Fixed versions keep a new release from
# failing old code.

# install_once FOLDER INSTALLER PACKAGE...: does nothing if those very packages are there.
install_once() {
  local folder=$1 installer=$2
  shift 2
  [[ $(cat "$folder/installed" 2>/dev/null) != "$*" ]] || return 0
  say "Installing $* in $folder"
  "$installer" "$folder" "$@" || die "cannot install $*; check that the registry can be reached"
  echo "$*" >"$folder/installed"
}

from_pypi() { python3 -m venv --clear "$1" && "$1/bin/pip" install -q "${@:2}"; }

from_conda_forge() {
  rm -rf "$1"
  micromamba create -y -q -p "$1" --override-channels -c conda-forge "${@:2}" >&2
}

from_npm() {
  # Node.js from elsewhere than Debian brings an npm that conflicts with Debian's.
  hash npm 2>/dev/null || install_packages node || return
  npm install --prefix "$1" --silent --ignore-scripts --no-audit --no-fund "${@:2}"
}

# Debian's Redis libraries are too old to speak RESP3. hls.js is the version that the edge's page names.
install_test_clients() {
  export ROCKET_TEST_REDIS_CLIENTS=$build/redis-clients
  export ROCKET_TEST_HLS_JS=$build/page/node_modules/hls.js/dist/hls.min.js
  install_once "$build/redis-clients/python" from_pypi redis==8.2.1
  install_once "$build/redis-clients" from_npm ioredis@6.2.0 # It pins its own dependencies.
  install_once "$build/page" from_npm hls.js@1.7.5
}

# Debian 12 has neither ruff nor Biome.
install_python_linters() { install_once "$build/venv" from_pypi ruff==0.6.9 mypy==1.11.2; }
install_page_linter() { install_once "$build/biome" from_npm @biomejs/biome@2.6.12; }
