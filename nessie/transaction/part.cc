#include "transaction/part.h"

#include <algorithm>

#include "format/reserved_key.h"
#include "format/table_records.h"

namespace nessie::internal {
namespace {

struct StoredRecordHead {
  std::uint32_t format_version;
  TransactionRecord::Kind kind;
  TransactionHead head;
};
static_assert(sizeof(StoredRecordHead) == 32 && sizeof(StepHead) == 40);

Error transaction_too_large() {
  return {Errc::kTooLarge,
          "the transaction is over the limit of 1,048,576 keys or 120 MiB; split it up"};
}

bool is_sound_action(const TransactionStep& step) {
  using enum StepHead::Action;
  const StepHead& head = step.head;
  if (head.puts() && (head.version == kNoVersion || head.expiry() == kKeepExpiry)) return false;
  if (head.action == kPut || head.action == kMoveIn) return true;
  if (head.action == kCheckRange) return step.value.size() <= kMaxTableKeyBytes + 1;
  return head.action <= kMoveInLost && step.value.empty();
}

bool is_sound_table_step(const TransactionStep& step) {
  const StepHead& head = step.head;
  const std::optional<TableKeyKind> kind = table_key_kind(step.key);
  if (kind == TableKeyKind::kEntry) {
    // A range may begin or end just after the longest key.
    const std::string_view key = user_key_of(step.key);
    return key.size() <= kMaxTableKeyBytes + (head.checks_range() ? 1 : 0) &&
           (head.action != StepHead::Action::kCheckRange || key <= step.value);
  }
  if (head.action > StepHead::Action::kErase || (head.puts() && head.expiry() != kNever)) {
    return false;
  }
  if (kind == TableKeyKind::kMeganode) return !head.puts() || MeganodeRecord::decode(step.value);
  return kind == TableKeyKind::kTable && step.key.size() <= kTableKindBytes + kMaxTableNameBytes &&
         (!head.puts() || TableRecord::decode(step.value));
}

bool is_sound(const TransactionStep& step) {
  return step.key.size() <= kMaxKeyBytes && is_sound_action(step) &&
         (is_table_key(step.key) ? is_sound_table_step(step)
                                 : step.head.action <= StepHead::Action::kErase);
}

}  // namespace

std::span<TransactionStep> Part::table_steps() {
  if (steps.empty() || steps.back().key < kTablePrefix) return {};
  const auto first = std::ranges::lower_bound(steps, kTablePrefix, {}, &TransactionStep::key);
  const auto is_in_table = [](const TransactionStep& step) { return is_table_key(step.key); };
  return {first, std::partition_point(first, steps.end(), is_in_table)};
}

Result<void> Part::note_found(const TransactionStep& step, const Outcome* found,
                              std::string_view value) {
  if (recovered) return {};
  if (step.head.conditional != 0 &&
      step.head.expected != (found != nullptr ? expectation_of(*found) : kNoVersion)) {
    return fail(Errc::kExists, "another client has changed a key that the transaction read");
  }
  const bool reads = step.head.action == StepHead::Action::kRead;
  if (!reads && step.head.action != StepHead::Action::kErase) return {};
  if (reads && results.size() + value.size() > kMaxTransactionBytes) {
    return fail(transaction_too_large());
  }
  StepResult result{.step = step.head.position, .found = {}};
  if (found != nullptr) result.found = OperateReply::of(*found);
  results.append(text_of(encode(result)));
  if (reads && found != nullptr) results.append(value);
  return {};
}

Duration time_to_hold(std::span<const TransactionStep> steps) {
  std::uint64_t bytes = 0;
  std::uint64_t entries = 0;
  for (const TransactionStep& step : steps) {
    bytes += sizeof(StepHead) + step.key.size() + step.value.size();
    if (step.head.checks_range())
      entries += std::min(step.head.version, kMaxTransactionKeys - entries);
  }
  return time_to_hold(bytes) + std::chrono::microseconds(entries);
}

Result<std::vector<TransactionStep>> decode_steps(std::string_view body) {
  if (body.size() > kMaxTransactionBytes) return fail(transaction_too_large());
  std::vector<TransactionStep> steps;
  for (Bytes rest = bytes_of(body); !rest.empty();) {
    if (steps.size() == kMaxTransactionKeys) return fail(transaction_too_large());
    TransactionStep& step = steps.emplace_back();
    const StepHead& head = step.head;
    const bool whole = rocketnet::internal::take_into(rest, step.head) &&
                       std::size_t{head.key_bytes} + head.value_bytes <= rest.size();
    if (whole) {
      step.key = text_of(rest.first(head.key_bytes));
      step.value = text_of(rest.subspan(head.key_bytes, head.value_bytes));
    }
    if (!whole || !is_sound(step)) {
      return fail(Errc::kInvalidArgument, "the transaction has a step of an unknown kind");
    }
    if (is_reserved(step.key)) return fail(reserved_key());
    rest = rest.subspan(step.key.size() + step.value.size());
  }
  return steps;
}

std::string record_key(TransactionRecord::Kind kind, std::uint64_t id) {
  return std::string(kReservedPrefix).append(text_of(encode(kind))).append(text_of(encode(id)));
}

std::string encode_record(TransactionRecord::Kind kind, const TransactionHead& head,
                          std::span<const TransactionStep> steps) {
  const bool has_tables = std::ranges::any_of(
      steps, [](const TransactionStep& step) { return is_table_key(step.key); });
  const std::uint32_t version = has_tables ? TransactionRecord::kFormatVersion : 1;
  std::string value(text_of(encode(StoredRecordHead{version, kind, head})));
  for (const TransactionStep& step : steps) step.append_to(value);
  return value;
}

Result<TransactionRecord> decode_record(std::string_view value) {
  using enum TransactionRecord::Kind;
  Bytes rest = bytes_of(value);
  const auto stored = take<StoredRecordHead>(rest);
  if (!stored || stored->format_version == 0 ||
      stored->format_version > TransactionRecord::kFormatVersion ||
      (stored->kind != kPrepared && stored->kind != kCommitted) ||
      stored->head.coordinator() >= kMaxNodes) {
    return fail(Errc::kProtocol,
                "the record of an unfinished transaction has a later format; upgrade this node");
  }
  return TransactionRecord{stored->kind, stored->head, text_of(rest)};
}

}  // namespace nessie::internal
