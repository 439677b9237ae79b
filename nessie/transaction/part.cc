#include "transaction/part.h"

#include "format/reserved_key.h"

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

}  // namespace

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

Result<std::vector<TransactionStep>> decode_steps(std::string_view body) {
  if (body.size() > kMaxTransactionBytes) return fail(transaction_too_large());
  std::vector<TransactionStep> steps;
  for (Bytes rest = bytes_of(body); !rest.empty();) {
    if (steps.size() == kMaxTransactionKeys) return fail(transaction_too_large());
    TransactionStep& step = steps.emplace_back();
    const StepHead& head = step.head;
    const bool whole = rocketnet::internal::take_into(rest, step.head) &&
                       std::size_t{head.key_bytes} + head.value_bytes <= rest.size();
    const bool sound = head.action == StepHead::Action::kPut
                           ? head.version != kNoVersion && head.expiry() != kKeepExpiry
                           : head.action <= StepHead::Action::kErase && head.value_bytes == 0;
    if (!whole || !sound || head.key_bytes > kMaxKeyBytes) {
      return fail(Errc::kInvalidArgument, "the transaction has a step of an unknown kind");
    }
    step.key = text_of(rest.first(head.key_bytes));
    step.value = text_of(rest.subspan(head.key_bytes, head.value_bytes));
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
  std::string value(
      text_of(encode(StoredRecordHead{TransactionRecord::kFormatVersion, kind, head})));
  for (const TransactionStep& step : steps) step.append_to(value);
  return value;
}

Result<TransactionRecord> decode_record(std::string_view value) {
  using enum TransactionRecord::Kind;
  Bytes rest = bytes_of(value);
  const auto stored = take<StoredRecordHead>(rest);
  if (!stored || stored->format_version != TransactionRecord::kFormatVersion ||
      (stored->kind != kPrepared && stored->kind != kCommitted) ||
      stored->head.coordinator() >= kMaxNodes) {
    return fail(Errc::kProtocol,
                "the record of an unfinished transaction has a later format; upgrade this node");
  }
  return TransactionRecord{stored->kind, stored->head, text_of(rest)};
}

}  // namespace nessie::internal
