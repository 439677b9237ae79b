#include "base/parsers.h"
#include "nessie/client.h"
#include "nessie/node.h"
#include "protocol/description.h"

namespace nessie {
namespace {

using rocketnet::into;
using rocketnet::internal::one_of;
using rocketnet::internal::parse_folder;
using rocketnet::internal::parse_negated;

auto append_to(std::vector<std::string>& list) {
  return [&list](std::string_view text) -> Result<void> {
    for (std::string& item : internal::split_list(text)) list.push_back(std::move(item));
    return {};
  };
}

auto sync_into(NodeOptions& options) {
  return [&options](std::string_view text) -> Result<void> {
    const std::string word = rocketnet::internal::folded(text);
    const Result<Duration> interval = rocketnet::parse_duration(text);
    if (word == "snapshot") {
      options.sync = SyncMode::kSnapshot;
    } else if (word == "always" || interval == Duration::zero()) {
      options.sync = SyncMode::kAlways;
    } else if (interval) {
      options.sync = SyncMode::kInterval;
      options.sync_interval = *interval;
    } else {
      return rocketnet::fail(
          Errc::kInvalidArgument,
          rocketnet::quote(text) + " is not always, snapshot or a time, such as 1s");
    }
    return {};
  };
}

Result<std::uint64_t> parse_meganode_size(std::string_view text) {
  Result<std::uint64_t> bytes = rocketnet::parse_size(text);
  if (!bytes || *bytes >= 4 * rocketnet::kKiB) return bytes;
  return rocketnet::fail(Errc::kInvalidArgument,
                         rocketnet::quote(text) + " is under 4K; give a size such as 64M");
}

}  // namespace

void add_settings(rocketnet::Settings& settings, ClientOptions& options) {
  settings.insert(
      settings.end(),
      {{"store", "NAME", "Refuse any address that leads to a store of another name",
        into(options.store, rocketnet::parse_text)},
       {"mode", "MODE", "Who runs an operation: auto (default), client, hybrid or server",
        into(options.mode, one_of<Mode>("auto", "client", "hybrid", "server"))},
       {"placement", "WHERE", "Where values go: local (default) or home",
        into(options.placement, one_of<Placement>("local", "home"))},
       {"timeout", "TIME", "The deadline for connecting, and for each operation (default 5s)",
        into(options.timeout, rocketnet::parse_duration)},
       {"cache", "SIZE", "The cache of other hosts' values (default 64M; 0 for none)",
        into(options.cache_bytes, rocketnet::parse_size)},
       {"no-shortcut", "", "Use the given transport even for a node on this host",
        into(options.shortcut, parse_negated)},
       {"no-filter-bits", "", "Ignore the index's filter bits, to measure them",
        into(options.filter_bits, parse_negated)},
       {"no-multiple-reads", "", "Always read whole entries, to measure the difference",
        into(options.multiple_reads, parse_negated)}});
  add_settings(settings, options.network);
  add_settings(settings, options.worker);
}

void add_settings(rocketnet::Settings& settings, NodeOptions& options) {
  settings.insert(
      settings.end(),
      {{"listen", "ADDR", "Where to serve; may be repeated", append_to(options.listen), true},
       {"memory", "SIZE",
        "The most memory for keys and values, taken as needed (default: half the host's)",
        into(options.memory_bytes, rocketnet::parse_size)},
       {"data-dir", "DIR", "Keep the keys in this folder, so that they survive a restart",
        into(options.data_dir, parse_folder)},
       {"sync", "WHEN",
        "When writes reach the disk: always (default), a time such as 1s, or snapshot",
        sync_into(options)},
       {"snapshot-every", "TIME",
        "Write a snapshot this often (default: as the log grows; 1m with --sync snapshot)",
        into(options.snapshot_interval, rocketnet::parse_duration)},
       {"keys", "N", "How many keys the index must hold (default: one per 128 bytes of memory)",
        into(options.keys, rocketnet::parse_size)},
       {"threads", "N",
        "Threads that share the keys and memory; each takes the next port (default 1)",
        rocketnet::count_into(options.threads, 1, kMaxThreads)},
       {"peers", "ADDR,...", "Every node, this one included, in the same order everywhere",
        append_to(options.peers), true},
       {"self", "ADDR", "The address that others know this node by, if --listen does not show it",
        into(options.self, rocketnet::parse_text)},
       {"evict", "", "When full, drop the least used keys instead of refusing the write",
        into(options.evict, rocketnet::parse_switch)},
       {"meganode-size", "SIZE",
        "How much of a table lies together on one node or thread (default 64M; at least 4K)",
        into(options.meganode_bytes, parse_meganode_size)},
       {"ways", "N", "The slots that a key can be in: 2, 3 (default) or 4",
        rocketnet::count_into(options.ways)},
       {"grace", "TIME",
        "How long a replaced value stays intact (default 10ms; 1ms on shm:// alone)",
        into(options.grace, rocketnet::parse_duration)},
       {"huge-pages", "", "Take the memory from the kernel's pool of 2 MiB pages",
        into(options.huge_pages, rocketnet::parse_switch)},
       {"map-for-credentials", "",
        "Let credentials with read:* map the memory, which no revocation can undo",
        into(options.map_for_credentials, rocketnet::parse_switch)},
       {"no-shortcut", "", "Do not offer shared memory to clients that were given another address",
        into(options.shortcut, parse_negated)}});
  add_settings(settings, options.cluster);
  add_settings(settings, options.network);
  add_settings(settings, options.worker);
}

}  // namespace nessie
