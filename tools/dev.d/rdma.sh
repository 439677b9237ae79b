# Finding somewhere to run verbs: a device of this host's, or else the Soft-RoCE guest.

# Prints an IP address of an active RDMA port, if there is one.
host_rdma_address() {
  local port netdev address
  if [[ -n ${ROCKET_TEST_RDMA_HOST-} ]]; then
    echo "$ROCKET_TEST_RDMA_HOST"
    return
  fi
  # A container may list the host's devices, and not be given them.
  [[ -w /dev/infiniband/rdma_cm ]] || return 1
  for port in /sys/class/infiniband/*/ports/*; do
    grep -qs ': ACTIVE' "$port/state" || continue
    # RoCE names its interface in the GID table; IP over InfiniBand, under the device.
    for netdev in $(cat "$port"/gid_attrs/ndevs/* 2>/dev/null) "$port"/../../device/net/*; do
      address=$(ip -4 -o address show dev "${netdev##*/}" up 2>/dev/null |
        awk -F '[ /]+' 'NR == 1 {print $4}')
      if [[ -n $address ]]; then
        echo "$address"
        return
      fi
    done
  done
  return 1
}

prepare_guest() {
  if [[ $(uname -m) == x86_64 ]]; then install_packages guest || return; fi
  "$root/tools/rdma-vm" --prepare && return
  # Most often, apt's lists name a kernel that the mirror has since replaced.
  [[ $(uname -m) == x86_64 ]] && has_apt && apt_get update &&
    "$root/tools/rdma-vm" --prepare
}

# run_rdma_tests SCRIPT FOLDER FILTER PROGRAM...: all in one boot, if it takes the guest.
run_rdma_tests() {
  local script=$1 folder=$2 address
  shift 2
  if address=$(host_rdma_address); then
    echo "Using this host's RDMA device at $address"
    ROCKET_TEST_RDMA_HOST=$address "$script" "$@"
  else
    echo "Using Soft-RoCE in a guest"
    (cd "$folder" && "$root/tools/rdma-vm" --timeout 1500 -- "$script" "$@")
  fi
}
