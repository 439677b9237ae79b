#include "durability/durable_node.h"

#include <fmt/core.h>

#include <future>

#include "base/thread.h"
#include "rocketnet/log.h"

namespace nessie::internal {

Result<void> check_durability_options(const NodeOptions& options) {
  for (const auto& [flag, given] :
       {std::pair("--sync", options.sync != SyncMode::kAlways),
        std::pair("--snapshot-every", options.snapshot_interval.has_value())}) {
    if (given && options.data_dir.empty()) {
      return fail(Errc::kInvalidArgument, std::string(flag) + " needs --data-dir");
    }
  }
  if (options.sync == SyncMode::kInterval && options.sync_interval <= Duration::zero()) {
    return fail(Errc::kInvalidArgument, "the time of --sync must be more than 0");
  }
  if (options.snapshot_interval && *options.snapshot_interval <= Duration::zero()) {
    return fail(Errc::kInvalidArgument, "--snapshot-every must be more than 0");
  }
  return {};
}

Result<void> open_durable_members(std::span<DurableMember* const> members, const NodeFolder& folder,
                                  Time locked_at, const NodeOptions& options,
                                  const storage::JournalOptions& journal_options, bool simulated) {
  const std::string path = rocketnet::quote(folder.root.path());
  ReadingProgress progress("loading " + path, members.size());
  const Result<Result<void>> recovered = rocketnet::internal::catch_errors([&] {
    std::vector<std::future<Result<void>>> loads;
    for (std::size_t i = 0; i < members.size(); ++i) {
      loads.push_back(
          std::async(simulated || i == 0 ? std::launch::deferred : std::launch::async,
                     [&, i] { return members[i]->recover(folder.shards[i], progress); }));
    }
    Result<void> outcome;
    for (auto load = loads.begin(); outcome && load != loads.end(); ++load) outcome = load->get();
    return outcome;
  });
  if (!recovered) return fail(recovered.error());
  if (!*recovered) return *recovered;

  // The margin covers a client whose clock runs slower than ours.
  const Duration wait = DurableMember::kReadLease + DurableMember::kReadLease / 16;
  std::uint64_t keys = 0;
  for (DurableMember* const member : members) {
    Result<void> opened =
        member->open(options, journal_options, folder.is_new ? locked_at : locked_at + wait);
    if (!opened) return opened;
    keys += member->keys();
  }
  rocketnet::log(rocketnet::LogLevel::kInfo,
                 folder.is_new
                     ? "keeping the keys in " + path + ", which is new"
                     : fmt::format("loaded {} {} from {}", keys, keys == 1 ? "key" : "keys", path));
  return {};
}

}  // namespace nessie::internal
