# Libception's part of the demo.

viewers=16 video_mib=8

slowdisk() { ROCKET_BUILD_DIR=$build "$root/tools/slowdisk" "$1" "$scratch/disk" "${@:2}"; }

# watch_videos TITLE [LAUNCHER...]: each viewer fetches a video of its own, in 512 KiB ranges.
watch_videos() {
  local title=$1 port server viewer at started took requests clients=()
  shift
  slowdisk cold
  port=$((20000 + RANDOM % 10000))
  while [[ -n $(ss -Htln "sport = $port") ]]; do port=$((port + 1)); done
  in_background "$@" "$root/tools/libception/web-server" nginx "$scratch/disk/mnt" \
    "127.0.0.1:$port" "$scratch" 2>"$scratch/nginx$port.log"
  server=$!
  await_log "$scratch/nginx$port.log" 'start worker process' >/dev/null
  slowdisk set hold=1 # Or the first viewers would be done before the last had started.
  for ((viewer = 0; viewer < viewers; viewer++)); do
    requests=()
    for ((at = 0; at < video_mib << 20; at += 512 << 10)); do
      requests+=(--next -sSf --noproxy '*' -r "$at-$((at + (512 << 10) - 1))")
      requests+=("http://127.0.0.1:$port/$viewer")
    done
    in_background curl "${requests[@]:1}" >"$scratch/seen$viewer"
    clients+=("$!")
  done
  sleep 1
  slowdisk set hold=0
  started=$(microseconds)
  for viewer in "${!clients[@]}"; do wait "${clients[viewer]}" || die "viewer $viewer failed"; done
  took=$(($(microseconds) - started))
  for viewer in "${!clients[@]}"; do
    cmp "$scratch/video" "$scratch/seen$viewer" || die "viewer $viewer got other bytes"
  done
  printf '%-16s %4d MB/s, %s; every copy is identical\n' "$title" \
    $(((viewers * video_mib << 20) / took)) "$(slowdisk stats | sed -E 's/.*seeks=([0-9]+).*/\1 seeks/')"
  (($# == 0)) || libception stats --socket "$scratch/socket"
  kill "$server"
  wait "$server" || true
}

compare_on_slow_disk() {
  local viewer
  chmod 755 "$scratch" # For nginx's workers.
  head -c "${video_mib}M" /dev/urandom >"$scratch/video"
  slowdisk set delay=0
  for ((viewer = 0; viewer < viewers; viewer++)); do
    install -m 644 "$scratch/video" "$scratch/disk/mnt/$viewer"
    fallocate --keep-size --length 100M "$scratch/disk/mnt/$viewer" # Spreads them over the disk.
  done
  slowdisk cold
  slowdisk set delay=1 read_ahead_kb=128
  echo "$viewers viewers of $video_mib MiB each, on a simulated 7200 rpm disk with 128 KB of readahead:"
  watch_videos "nginx"
  watch_videos "with Libception" libception run --socket "$scratch/socket" --
  slowdisk down
}

show_shim_counters() {
  echo "Instead, sha256sum reads a file that is not cached, with the shim:"
  head -c 32M /dev/urandom >"$build/demo-video"
  sync "$build/demo-video"
  dd if="$build/demo-video" iflag=nocache count=0 status=none
  libception run --socket "$scratch/socket" -- sha256sum "$build/demo-video"
  rm "$build/demo-video"
  libception stats --socket "$scratch/socket"
}

demo_libception() {
  local reception
  say "Libception: nginx without the shim, and with it"
  in_background reception --socket "$scratch/socket" --solid-state 2>"$scratch/reception.log"
  reception=$!
  await_log "$scratch/reception.log" 'listening on' >/dev/null
  if ! { install_packages web && provide_programs nginx && hash nginx curl 2>/dev/null; }; then
    echo "The comparison needs nginx and curl. Install them, and run the demo again."
    show_shim_counters
  elif slowdisk up 2G; then
    compare_on_slow_disk
  else
    show_shim_counters
  fi
  kill "$reception"
  wait "$reception" || die "Reception failed. It says: $(<"$scratch/reception.log")"
}
