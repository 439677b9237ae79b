// The records of unfinished transactions lie in data directories, so every later release must open
// the samples. Never change a sample: add one for a new format.

#include "format/table_records.h"
#include "nessie/rig.h"
#include "support/source.h"
#include "transaction/part.h"

namespace nessie::test {
namespace {

using internal::StepHead;
using internal::TransactionRecord;

std::string sample_record(const std::string& name) {
  return read_file(in_source("tests/transactions/samples/" + name));
}

TEST(StoredRecord, OfAPromiseIsOpened) {
  const std::string bytes = sample_record("1/promise");
  const TransactionRecord record = must(internal::decode_record(bytes));
  EXPECT_EQ(record.kind, TransactionRecord::Kind::kPrepared);
  EXPECT_EQ(record.head.id, 0x0123456789abcdef);
  EXPECT_EQ(record.head.coordinator(), 1);
  EXPECT_TRUE(record.head.has(70) && !record.head.has(2));

  const std::vector<internal::TransactionStep> steps = must(internal::decode_steps(record.steps));
  ASSERT_EQ(steps.size(), 3);
  EXPECT_EQ(steps[0].head.action, StepHead::Action::kPut);
  EXPECT_EQ(steps[0].key, "alice");
  EXPECT_EQ(steps[0].value, "70");
  EXPECT_EQ(steps[0].head.version, 12);
  EXPECT_EQ(steps[0].head.expiry(), Expiry(4'000'000'000'000ms));
  EXPECT_EQ(internal::scheme_of(steps[0].head.scheme), Scheme::replicated(3));
  EXPECT_EQ(steps[1].head.action, StepHead::Action::kErase);
  EXPECT_EQ(steps[1].key, "bob");
  EXPECT_EQ(steps[2].head.action, StepHead::Action::kCheck);
  EXPECT_EQ(steps[2].head.expected, 13);
}

TEST(StoredRecord, OfAPromiseOnATableIsOpened) {
  using enum StepHead::Action;
  const std::string bytes = sample_record("2/promise");
  const TransactionRecord record = must(internal::decode_record(bytes));
  const std::vector<internal::TransactionStep> steps = must(internal::decode_steps(record.steps));
  std::vector<StepHead::Action> actions;
  actions.reserve(steps.size());
  for (const internal::TransactionStep& step : steps) actions.push_back(step.head.action);
  ASSERT_EQ(actions, (std::vector{kPut, kCheckRange, kMoveOut, kMoveIn, kMoveInLost, kCheckTail}));
  EXPECT_EQ(steps[0].key, internal::meganode_record_key(7));
  EXPECT_EQ(must(internal::MeganodeRecord::decode(steps[0].value)).low, "c");
  EXPECT_EQ(steps[1].key, internal::entry_key(7, "a"));
  EXPECT_EQ(steps[1].value, "c");
  internal::RangeDigest digest;
  digest.add(11);
  EXPECT_EQ(digest, (internal::RangeDigest{steps[1].head.expected, steps[1].head.version}));
  EXPECT_EQ(internal::encode_record(record.kind, record.head, steps), bytes);
}

TEST(StoredRecord, OfADecisionIsOpenedUnlessItsFormatIsLater) {
  std::string bytes = sample_record("1/decision");
  const TransactionRecord record = must(internal::decode_record(bytes));
  EXPECT_EQ(record.kind, TransactionRecord::Kind::kCommitted);
  EXPECT_EQ(record.head.id, 0x0123456789abcdef);
  EXPECT_EQ(record.steps, "");
  bytes[0] = TransactionRecord::kFormatVersion + 1;
  EXPECT_ERROR(internal::decode_record(bytes), Errc::kProtocol, "later format");
}

}  // namespace
}  // namespace nessie::test
