#include "shard/meganode_context.h"

#include <algorithm>

namespace nessie::internal {
namespace {

constexpr Duration kAskTimeout = std::chrono::milliseconds(500);

/// With the rounding of their cells, and their places in the side tables and the tree.
std::uint64_t footprint_of(std::uint64_t keys, std::uint64_t entry_bytes) {
  return entry_bytes + entry_bytes / 16 + 40 * keys;
}

}  // namespace

std::optional<std::size_t> position_in(const TableRecord& table, MeganodeId id) {
  const auto found = std::ranges::find(table.meganodes, id, &TableRecord::Meganode::id);
  if (found == table.meganodes.end()) return std::nullopt;
  return static_cast<std::size_t>(found - table.meganodes.begin());
}

MeganodeId MeganodeContext::draw_id_on(unsigned shard) {
  for (;;) {
    const MeganodeId id = random.next();
    if (shard_of(meganode_record_key(id)) == shard) return id;
  }
}

Time MeganodeContext::now() {
  parts.scheduler.time_passed();
  return parts.scheduler.now();
}

Task<> MeganodeContext::pause(Duration delay) {
  parts.scheduler.time_passed();
  return parts.scheduler.sleep(delay);
}

std::uint64_t MeganodeContext::capacity_bytes() const {
  const auto shared = parts.ownership.shared_memory();
  return shared ? shared->bytes : std::uint64_t{parts.index.cells().blocks()} * kBlockBytes;
}

// Short entries run out of slots first. An index is full when about a tenth of those are empty.
std::uint64_t MeganodeContext::weight(std::uint64_t keys, std::uint64_t entry_bytes) const {
  const std::uint64_t slots = parts.index.info().layout.slots();
  return std::max(footprint_of(keys, entry_bytes), keys * (capacity_bytes() / (slots - slots / 8)));
}

std::uint64_t MeganodeContext::used_bytes() {
  const HashIndex& index = parts.index;
  const auto shared = parts.ownership.shared_memory();
  if (index.info().evicts != 0 && !shared) {
    std::uint64_t sum = 0;
    for (const auto& [id, tally] : index.meganodes()) sum += weight(tally.keys, tally.bytes);
    return sum;
  }
  const std::uint64_t entry_bytes = index.entry_bytes();
  const std::uint64_t drift =
      std::max(entry_bytes, measured_.entry_bytes) - std::min(entry_bytes, measured_.entry_bytes);
  if (drift > capacity_bytes() / 256 || now() >= measured_.expires) {
    measured_ = {now() + std::chrono::seconds(1), entry_bytes, index.measure().used_bytes};
  }
  const std::uint64_t own =
      std::max(measured_.used_bytes + entry_bytes, measured_.entry_bytes) - measured_.entry_bytes;
  return std::max(own + (shared ? shared->taken_bytes : 0), weight(index.item_count(), 0));
}

ShardLoad MeganodeContext::load() { return {capacity_bytes(), used_bytes()}; }

RecordStatus MeganodeContext::status_of(ItemId id) {
  using enum RecordStatus::State;
  if (id == kNoItem) return {};
  const Item& item = parts.index.item(id);
  if (item.state == Item::State::kUnrestored) parts.ownership.restore_first(id);
  if (item.state != Item::State::kLive && item.state != Item::State::kLost) return {.state = kBusy};
  return {.expected = expectation_of(parts.index.header(item.place).outcome()),
          .scheme = item.scheme,
          .state = item.state == Item::State::kLive ? kLive : kLost};
}

ShardAnswer MeganodeContext::look_up(std::string_view key) {
  ShardAnswer answer;
  const std::optional<TableKeyKind> kind = table_key_kind(key);
  if (kind != TableKeyKind::kTable && kind != TableKeyKind::kMeganode) return answer;
  HashIndex& index = parts.index;
  const std::uint64_t hash = index.hash_of(key);
  const ItemId id = index.find(key, hash);
  answer.record = status_of(id);
  if (id == kNoItem && parts.ownership.may_have_lost(hash)) {
    answer.record.state = RecordStatus::State::kUnknown;
  }
  if (answer.record.state == RecordStatus::State::kLive) {
    answer.value = text_of(index.value(index.item(id).place));
  }
  if (kind != TableKeyKind::kMeganode) return answer;
  if (const auto row = index.meganodes().find(meganode_of(key)); row != index.meganodes().end()) {
    answer.keys = row->second.keys;
    answer.entry_bytes = row->second.bytes;
  }
  return answer;
}

Task<Result<ShardAnswer>> MeganodeContext::ask(unsigned shard, std::string key) {
  if (shard == own_shard()) {
    if (const Result<void> serving = check_serving(); !serving) co_return fail(serving.error());
    ShardAnswer answer = look_up(key);
    answer.load = load();
    co_return answer;
  }
  std::string value;
  const ShardLoadRequest request;
  const Result<ShardLoadRequest::Reply> reply =
      co_await parts.transactions.call(shard, request, kAskTimeout, key, &value);
  if (!reply) co_return fail(reply.error());
  ShardAnswer answer{*reply, std::move(value)};
  co_return answer;
}

Task<Result<void>> MeganodeContext::transact(std::string_view steps) {
  const Result<std::vector<TransactionStep>> decoded = decode_steps(steps);
  if (!decoded) co_return fail(decoded.error());
  unsigned lowest = shards - 1;
  for (const TransactionStep& step : *decoded) {
    // An entry is on the shard of its meganode's record, which has a step too.
    if (table_key_kind(step.key) != TableKeyKind::kEntry) {
      lowest = std::min(lowest, shard_of(step.key));
    }
  }
  std::string results;
  const TransactRequest request;
  const Result<NoFields> reply = co_await parts.transactions.call(
      lowest, request, 5 * time_to_hold(steps.size()), steps, &results);
  if (!reply) co_return fail(reply.error());
  co_return Result<void>();
}

Version MeganodeContext::put_record(std::string& steps, std::string_view key,
                                    std::string_view value, SchemeCode scheme,
                                    std::optional<Version> expected) {
  const StepHead head{.expected = expected.value_or(kNoVersion),
                      .version = random.next(),
                      .expiry_ms = kNever.time_since_epoch().count(),
                      .scheme = scheme,
                      .action = StepHead::Action::kPut,
                      .conditional = expected ? std::uint8_t{1} : std::uint8_t{0}};
  const TransactionStep step{head, key, value};
  step.append_to(steps);
  return expectation_of(step.mutation(scheme_of(scheme)).outcome);
}

void MeganodeContext::expect_record(std::string& steps, std::string_view key, Version expected,
                                    StepHead::Action action) {
  TransactionStep{{.expected = expected, .action = action, .conditional = 1}, key, {}}.append_to(
      steps);
}

}  // namespace nessie::internal
