// Any bytes must be refused, or be the steps or the record of a transaction that encode to those
// very bytes and keep to the limits.

#include "format/reserved_key.h"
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
    ROCKET_CHECK(step.head.action == StepHead::Action::kPut || step.value.empty());
    step.append_to(again);
  }
  ROCKET_CHECK(again == body);
  return *steps;
}

}  // namespace

extern "C" int LLVMFuzzerTestOneInput(const std::uint8_t* data, std::size_t size) {
  const std::string_view input(reinterpret_cast<const char*>(data), size);
  checked_steps(input);
  const auto record = decode_record(input);
  if (!record) return 0;
  ROCKET_CHECK(record->head.has(record->head.coordinator()));
  if (const auto steps = checked_steps(record->steps)) {
    ROCKET_CHECK(encode_record(record->kind, record->head, *steps) == input);
  }
  return 0;
}
