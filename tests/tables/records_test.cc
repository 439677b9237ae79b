#include "format/hash.h"
#include "format/table_records.h"
#include "nessie/rig.h"

namespace nessie::test {
namespace {

using internal::MeganodeRecord;
using internal::TableRecord;

TEST(TableRecords, SayWhichMeganodeHasAKey) {
  const TableRecord written{{{7, ""}, {8, "m"}, {9, "m\xff"}}};
  const TableRecord record = must(TableRecord::decode(written.encode()));
  EXPECT_EQ(record.meganodes, written.meganodes);
  EXPECT_EQ(record.find(""), 0U);
  EXPECT_EQ(record.find("m"), 1U);
  EXPECT_EQ(record.find("mz"), 1U);
  EXPECT_EQ(record.find("\x80"), 2U);
  EXPECT_EQ(record.high_of(0), "m");
  EXPECT_FALSE(record.high_of(2));

  const std::string value = MeganodeRecord{"prices", "b", "d"}.encode();
  const MeganodeRecord meganode = must(MeganodeRecord::decode(value));
  EXPECT_EQ(meganode.table, "prices");
  EXPECT_TRUE(meganode.covers("b"));
  EXPECT_FALSE(meganode.covers("a"));
  EXPECT_FALSE(meganode.covers("d"));
}

TEST(TableRecords, AreRefusedIfOutOfOrderOrOfALaterFormat) {
  const TableRecord unordered{{{7, ""}, {8, "m"}, {9, "m"}}};
  EXPECT_EQ(TableRecord::decode(unordered.encode()).error().code(), Errc::kProtocol);
  std::string later = MeganodeRecord{"prices", "", std::nullopt}.encode();
  ++later[0];
  EXPECT_EQ(MeganodeRecord::decode(later).error().code(), Errc::kUnsupported);
}

TEST(TableRecords, LieOnTheShardOfTheirMeganodesEntries) {
  const auto shard_of = [](const std::string& key) {
    return internal::shard_of_key(rocketnet::bytes_of(key), 1, kMaxNodes);
  };
  for (internal::MeganodeId id = 0; id < 100; ++id) {
    EXPECT_EQ(shard_of(internal::entry_key(id, "k")), shard_of(internal::meganode_record_key(id)));
  }
}

}  // namespace
}  // namespace nessie::test
