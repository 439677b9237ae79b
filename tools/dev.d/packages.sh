# The packages that each job needs, by their Debian and Ubuntu names, and their installation.

# A name that ends in ? is passed over by releases that do not have it. No package starts a
# service, but for the group `services`, which is CI's alone; programs.sh provides the other servers.
declare -A package_groups=(
  [build]='g++ cmake ninja-build pkg-config ibverbs-providers libibverbs-dev librdmacm-dev libev-dev
           libssl-dev libxxhash-dev libexpected-dev libfmt-dev libspdlog-dev libtomlplusplus-dev
           libcli11-dev nlohmann-json3-dev libgtest-dev libgmock-dev iproute2
           libfuse3-dev libmicrohttpd-dev libcurl4-openssl-dev libjerasure-dev libgf-complete-dev
           libisal-dev zlib1g-dev libsnappy-dev liblz4-dev libzstd-dev'
  [tests]='apache2-bin curl e2fsprogs ffmpeg procps python3 util-linux-extra? spin
           python3-venv redis-tools openssl chromium-headless-shell?'
  [web]='curl e2fsprogs'
  [node]='nodejs npm'
  [java]='default-jdk-headless maven'
  [kafka_clients]='kcat nftables openssl python3 python3-venv redis-tools'
  [video]='ffmpeg'
  [guest]='qemu-system-x86 busybox-static cpio iproute2 kmod xz-utils zstd'
  [install]='dpkg-dev file git groff-base'
  [sanitizers]='clang libclang-rt-dev? lld'
  [lint]='clang clang-format clang-tidy shellcheck python3 python3-venv'
  [peer_libraries]='libhiredis-dev libnats-dev librabbitmq-dev libzmq3-dev
                    librdkafka-dev liblmdb-dev libnghttp2-dev libbenchmark-dev'
  [services]='rabbitmq-server openssh-client openssh-server'
  [peers]='apache2-bin e2fsprogs gnuplot-nox openssl wrk python3 redis-tools perftest ucx-utils'
)

as_root() {
  if ((EUID == 0)); then
    "$@"
  elif hash sudo 2>/dev/null; then
    sudo "$@"
  else
    echo "tools/dev: there is no sudo here; as root, run: $*" >&2
    return 1
  fi
}

apt_get() {
  exclusively apt as_root env DEBIAN_FRONTEND=noninteractive \
    apt-get -qq -o DPkg::Lock::Timeout=300 "$@" >&2
}

has_apt() { hash apt-get dpkg-query 2>/dev/null; }

update_package_lists() {
  apt_get update || echo "tools/dev: apt-get update failed; trying the lists as they are" >&2
}

is_installed() { [[ $(dpkg-query -W -f '${db:Status-Status} ' "$1" 2>/dev/null) == installed* ]]; }

is_offered() { [[ $(LC_ALL=C apt-cache policy "$1") == *'Candidate: '[0-9]* ]]; }

# install_packages GROUP...: fails if something is missing and cannot be installed.
install_packages() {
  local group name names=() missing=() wanted=()
  for group; do
    read -r -d '' -a names <<<"${package_groups[$group]}" || true
    wanted+=("${names[@]}")
  done
  if ! has_apt; then
    echo "tools/dev: this system has no apt. If what follows fails, install its equivalents of:" \
      "${wanted[*]%\?}" >&2
    return
  fi
  for name in "${wanted[@]}"; do is_installed "${name%\?}" || missing+=("$name"); done
  ((${#missing[@]} > 0)) || return 0

  say "Installing missing packages: ${missing[*]%\?}"
  update_package_lists
  names=()
  for name in "${missing[@]}"; do
    if [[ $name != *\? ]] || is_offered "${name%\?}"; then names+=("${name%\?}"); fi
  done
  ((${#names[@]} == 0)) || apt_get install -y --no-install-recommends "${names[@]}"
}

need_packages() {
  install_packages "$@" || die "cannot install the packages named above; install them, then retry"
}
