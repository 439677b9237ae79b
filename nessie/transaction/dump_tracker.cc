#include "transaction/dump_tracker.h"

#include <algorithm>

#include "protocol/scan.h"

namespace nessie::internal {
namespace {

constexpr std::size_t kMaxDumps = 4;
constexpr std::size_t kMaxDumpBytes = 256 * kMiB;
constexpr std::size_t kBytesPerTrackedKey = 80;  ///< Beyond its own.
constexpr Duration kPauseLapsesAfter = std::chrono::seconds(2);

/// Nothing if the step changes nothing that a dump has. An entry may have moved by the time that
/// the dump reads it again, so it goes by its name, which is put in `named`.
std::optional<std::string_view> key_in_dump(const Part& part, const TransactionStep& step,
                                            std::string& named) {
  if (!step.head.writes() || step.head.moves()) return std::nullopt;
  if (!is_table_key(step.key)) return step.key;
  if (table_key_kind(step.key) != TableKeyKind::kEntry) return std::nullopt;
  const auto table = part.table_names.find(meganode_of(step.key));
  if (table == part.table_names.end()) return std::nullopt;
  NamedKey{table->second, user_key_of(step.key)}.encode_into(named);
  return named;
}

}  // namespace

Result<void> DumpTracker::begin(const RpcChannel& caller) {
  if (dumps_.size() >= kMaxDumps && !dumps_.contains(&caller)) {
    return fail(Errc::kLimit, "four dumps of this store are under way; wait for one to end");
  }
  dumps_[&caller] = {};
  return {};
}

Result<bool> DumpTracker::renew(const RpcChannel& caller, Time now, bool pause) {
  const auto found = dumps_.find(&caller);
  if (found == dumps_.end()) {
    return fail(Errc::kNotFound, "a node or its connection failed during the dump; dump again");
  }
  Dump& dump = found->second;
  if (dump.overflowed) {
    return fail(Errc::kLimit,
                "transactions wrote more keys during the dump than a node keeps track of; dump "
                "again when the store is less busy");
  }
  if (dump.paused_until && now >= *dump.paused_until) {
    return fail(Errc::kTimeout, "the dump's last step took too long; dump again");
  }
  if (pause || dump.paused_until) dump.paused_until = now + kPauseLapsesAfter;
  return dump.paused_until.has_value();
}

std::string DumpTracker::collect(const RpcChannel& caller) {
  Dump& dump = dumps_.at(&caller);
  std::string list;
  while (!dump.keys.empty() && list.size() < ScanRequest::kPageBytes / 2) {
    const auto key = dump.keys.begin();
    append_key(list, *key);
    dump.bytes -= key->size() + kBytesPerTrackedKey;
    dump.keys.erase(key);
  }
  return list;
}

void DumpTracker::note_committed(const Part& part) {
  if (dumps_.empty()) return;
  std::string named;
  for (const TransactionStep& step : part.steps) {
    const std::optional<std::string_view> key = key_in_dump(part, step, named);
    if (!key) continue;
    for (auto& [caller, dump] : dumps_) {
      if (dump.overflowed || !dump.keys.emplace(*key).second) continue;
      dump.bytes += key->size() + kBytesPerTrackedKey;
      if (dump.bytes > kMaxDumpBytes) dump = {.keys = {}, .paused_until = {}, .overflowed = true};
    }
  }
}

bool DumpTracker::paused(Time now) const {
  return std::ranges::any_of(
      dumps_, [now](const auto& one) { return now < one.second.paused_until.value_or(now); });
}

}  // namespace nessie::internal
