// Any bytes must be refused, or be the steps or the record of a transaction that encode to those
// very bytes and keep to the limits. The same bytes are also read as a recipe for steps on tables,
// whose locks must agree with a comparison of every pair.

#include <algorithm>
#include <deque>

#include "format/reserved_key.h"
#include "format/table_records.h"
#include "transaction/meganode_locks.h"
#include "transaction/part.h"

namespace {

using namespace nessie::internal;

/// Nothing if they are refused.
std::optional<std::vector<TransactionStep>> checked_steps(std::string_view body) {
  const auto steps = decode_steps(body);
  if (!steps) return std::nullopt;
  std::string again;
  for (const TransactionStep& step : *steps) {
    ROCKET_CHECK(step.key.size() <= nessie::kMaxKeyBytes && !is_reserved(step.key));
    ROCKET_CHECK(step.head.puts() || step.head.checks_range() || step.value.empty());
    const std::optional<TableKeyKind> kind = table_key_kind(step.key);
    ROCKET_CHECK(kind.has_value() == is_table_key(step.key) && kind != TableKeyKind::kNamed);
    ROCKET_CHECK(kind == TableKeyKind::kEntry || !(step.head.moves() || step.head.checks_range()));
    if (kind == TableKeyKind::kMeganode && step.head.puts()) {
      ROCKET_CHECK(rocketnet::must(MeganodeRecord::decode(step.value)).encode() == step.value);
    }
    if (kind == TableKeyKind::kTable && step.head.puts()) {
      ROCKET_CHECK(rocketnet::must(TableRecord::decode(step.value)).encode() == step.value);
    }
    step.append_to(again);
  }
  ROCKET_CHECK(again == body);
  return *steps;
}

/// The first three bytes choose the action, the kind of key and its length, and the rest are the
/// key and the value.
void check_table_step(std::string_view recipe) {
  if (recipe.size() < 3) return;
  const StepHead head{.version = 1,
                      .expiry_ms = nessie::kNever.time_since_epoch().count(),
                      .action = static_cast<StepHead::Action>(recipe[0] & 15)};
  const std::string_view rest = recipe.substr(3, static_cast<std::uint8_t>(recipe[2]));
  const std::string key = table_key_prefix(static_cast<TableKeyKind>(recipe[1] & 7)).append(rest);
  std::string body;
  TransactionStep{head, key, recipe.substr(3 + rest.size())}.append_to(body);
  checked_steps(body);
}

/// Each three bytes are a claim: two ends of a range, and a key that is written.
void check_locks(std::string_view recipe) {
  MeganodeLocks locks;
  std::deque<MeganodeLocks::Claim> claims;
  const auto guards = [&](std::size_t reader, std::size_t writer) {
    const std::string_view key = recipe.substr(3 * writer + 2, 1);
    return recipe.substr(3 * reader, 1) <= key && key < recipe.substr(3 * reader + 1, 1);
  };
  for (std::size_t i = 0; i < std::min<std::size_t>(recipe.size() / 3, 16); ++i) {
    MeganodeLocks::Claim& claim = claims.emplace_back();
    const std::string_view low = recipe.substr(3 * i, 1);
    const std::string_view high = recipe.substr(3 * i + 1, 1);
    if (low <= high) claim.add_range({low, high});
    claim.add_write(recipe.substr(3 * i + 2, 1));
    locks.add(1, claim);
    bool conflicts = false;
    for (std::size_t j = 0; j < i; ++j) conflicts = conflicts || guards(i, j) || guards(j, i);
    ROCKET_CHECK(locks.try_grant(1, claim) == !conflicts);
  }
  for (MeganodeLocks::Claim& claim : claims) {
    ROCKET_CHECK(locks.try_grant(1, claim));
    locks.remove(1, claim);
  }
  ROCKET_CHECK(!locks.has_writers(1));
}

}  // namespace

extern "C" int LLVMFuzzerTestOneInput(const std::uint8_t* data, std::size_t size) {
  const std::string_view input(reinterpret_cast<const char*>(data), size);
  checked_steps(input);
  check_table_step(input);
  check_locks(input);
  const auto record = decode_record(input);
  if (!record) return 0;
  ROCKET_CHECK(record->head.has(record->head.coordinator()));
  if (const auto steps = checked_steps(record->steps)) {
    // A record takes the earliest version that has its steps.
    ROCKET_CHECK(encode_record(record->kind, record->head, *steps).substr(4) == input.substr(4));
  }
  return 0;
}
