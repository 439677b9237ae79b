#include <random>
#include <sstream>

#include "queues/helpers.h"
#include "rbmq/groups/queue_protocol.h"
#include "rbmq/groups/queue_records.h"
#include "support/source.h"

namespace rocket::test::queues {
namespace {

using namespace rbmq::internal::groups;
using rbmq::Offset;
using rbmq::internal::Code;
using rocketnet::bytes_of;
using Listed = std::map<Place, Attempts>;

Listed listed_in(AckState& acks) {
  Listed listed;
  acks.for_each([&](Place place, const Unfinished& record) {
    listed[place] = record.attempts;
    return false;
  });
  return listed;
}

/// A compacted topic that holds one group.
class StoredState {
 public:
  StoredState() {
    GroupWriter writer(kId);
    writer.put_info({.id = kId});
    apply(writer);
  }

  /// Returns the size of the write.
  std::size_t save(AckState& acks) {
    GroupWriter writer(kId);
    acks.collect(writer);
    return apply(writer);
  }

  void erase(const AckState& acks) {
    GroupWriter writer(kId);
    writer.erase_info();
    acks.collect_erasure(writer);
    apply(writer);
  }

  [[nodiscard]] AckState load() const { return std::move(loader_.groups().value().at(0).acks); }

  std::set<std::string> live_keys;
  std::set<std::string> all_keys;

 private:
  static constexpr GroupId kId = 7;

  std::size_t apply(const GroupWriter& writer) {
    std::size_t bytes = 0;
    for (const rbmq::Record& record : writer.records()) {
      loader_.add(record);
      const std::string key(rocketnet::text_of(*record.key));
      all_keys.insert(key);
      record.value ? (void)live_keys.insert(key) : (void)live_keys.erase(key);
      bytes += key.size() + record.text().size();
    }
    return bytes;
  }

  GroupLoader loader_;
};

/// Makes the same random changes to an `AckState` and to plain maps.
class AckModel {
 public:
  explicit AckModel(unsigned seed) : random_(seed) {}

  void step() {
    const auto partition = static_cast<std::uint32_t>(below(ends_.size()));
    const Place any{partition, static_cast<Offset>(below(ends_[partition] + 3))};
    const auto choice = below(20);
    if (choice < 5 && acks_.can_add()) return add(partition);
    if (choice < 11) return finish_some(any);
    if (choice < 15) return change(any);
    if (choice == 15 && below(4) == 0) return set_end(any);
    stored_.save(acks_);
    AckState loaded = stored_.load();
    expect_same(acks_);
    expect_same(loaded);
    if (below(3) == 0) acks_ = std::move(loaded);
  }

  void expect_erasure_leaves_nothing() {
    stored_.erase(acks_);
    EXPECT_TRUE(stored_.live_keys.empty());
  }

 private:
  std::uint64_t below(std::uint64_t bound) { return random_() % bound; }

  void add(std::uint32_t partition) {
    Offset& end = ends_[partition];
    if (end > 0) {
      EXPECT_EQ(acks_.add({partition, end - 1}), nullptr);
    }
    const bool has_gaps = below(3) == 0;
    for (auto count = below(400); count > 0; --count) {
      const Place place{partition, end + static_cast<Offset>(has_gaps ? below(3) : 0)};
      ASSERT_NE(acks_.add(place), nullptr);
      model_[place] = {};
      end = place.offset + 1;
    }
  }

  void finish_some(Place place) {
    const bool leaves_some = below(2) == 0;
    for (auto count = below(600); count > 0; --count, ++place.offset) {
      if (leaves_some && below(30) == 0) continue;
      ASSERT_EQ(acks_.finish(place), model_.erase(place) == 1);
    }
  }

  void change(Place place) {
    ASSERT_EQ(acks_.edit(place) != nullptr, model_.contains(place));
    const auto next = model_.lower_bound(place);
    if (next == model_.end()) return;
    next->second = {static_cast<std::int64_t>(below(2) * below(std::uint64_t{1} << 42)),
                    static_cast<std::uint16_t>(random_()), static_cast<std::uint16_t>(below(3)),
                    static_cast<std::uint8_t>(below(3)), static_cast<std::uint8_t>(random_())};
    acks_.edit(next->first)->attempts = next->second;
  }

  void set_end(Place place) {
    acks_.set_end(place.partition, place.offset);
    ends_[place.partition] = place.offset;
    model_.erase(model_.lower_bound(place), model_.lower_bound({place.partition + 1, 0}));
  }

  void expect_same(AckState& acks) {
    ASSERT_TRUE(listed_in(acks) == model_);
    ASSERT_EQ(acks.size(), model_.size());
    for (std::uint32_t partition = 0; partition < ends_.size(); ++partition) {
      const auto first = model_.lower_bound({partition, 0});
      const auto last = model_.lower_bound({partition + 1, 0});
      const AckState::Progress progress = acks.progress(partition);
      ASSERT_EQ(progress.end, ends_[partition]);
      ASSERT_EQ(progress.unfinished, static_cast<std::size_t>(std::distance(first, last)));
      ASSERT_EQ(progress.first_unfinished, first == last ? progress.end : first->first.offset);
    }
  }

  std::mt19937_64 random_;
  AckState acks_;
  StoredState stored_;
  Listed model_;
  std::vector<Offset> ends_{0, 0, 0};
};

TEST(AckState, AgreesWithAModelThroughSavesAndLoads) {
  for (unsigned seed = 1; seed <= seeds_or(4) && !HasFailure(); ++seed) {
    SCOPED_TRACE(seed);
    AckModel model(seed);
    for (int step = 0; step < 150 && !HasFailure(); ++step) model.step();
    model.expect_erasure_leaves_nothing();
  }
}

TEST(AckState, StaysSmallBehindOneStuckRecord) {
  AckState acks;
  StoredState stored;
  constexpr Offset kWindow = 1000;
  for (Offset start = 0; start < 100 * kWindow; start += kWindow) {
    for (Offset offset = start; offset < start + kWindow; ++offset) {
      acks.add({0, offset});
      if (offset > kWindow) acks.finish({0, offset - kWindow});
    }
    EXPECT_LT(stored.save(acks), 400U);
  }
  EXPECT_EQ(acks.progress(0).first_unfinished, 0);
  EXPECT_EQ(acks.size(), kWindow + 1U);
  EXPECT_LE(stored.all_keys.size(), 10U);
}

std::string from_hex(const std::string& hex) {
  std::string bytes;
  for (std::size_t i = 0; i < hex.size(); i += 2)
    bytes.push_back(static_cast<char>(std::stoi(hex.substr(i, 2), nullptr, 16)));
  return bytes;
}

GroupLoader load_hex(const std::string& lines) {
  GroupLoader loader;
  std::istringstream input(lines);
  for (std::string line; std::getline(input, line);) {
    if (line.empty() || line.starts_with('#')) continue;
    const std::size_t space = line.find(' ');
    const std::string key = from_hex(line.substr(0, space));
    if (space == std::string::npos) {
      loader.add({.key = bytes_of(key)});
    } else {
      loader.add({bytes_of(key), bytes_of(from_hex(line.substr(space + 1)))});
    }
  }
  return loader;
}

std::string sample() { return read_file(in_source("tests/queues/state_format_1.txt")); }

TEST(QueueRecords, ReadsTheStoredSample) {
  std::vector<StoredGroup> groups = load_hex(sample()).groups().value();
  ASSERT_EQ(groups.size(), 1U);
  const GroupInfo expected{7, 300, "jobs", "workers", "dead", 5, GroupInfo::Phase::kDealing};
  EXPECT_TRUE(groups[0].info == expected);
  EXPECT_EQ(groups[0].acks.ends(), (std::vector<Offset>{1000, AckState::kUnread, 5}));
  const Listed listed{
      {{0, 10}, {}}, {{0, 11}, {}}, {{0, 12}, {}}, {{0, 999}, {1'700'000'000'000, 3, 2, 1, 1}}};
  EXPECT_TRUE(listed_in(groups[0].acks) == listed);
}

TEST(QueueRecords, RefusesALaterFormat) {
  const auto groups = load_hex(sample() + "00000000000000070200000000 02e807\n").groups();
  ASSERT_FALSE(groups);
  EXPECT_EQ(groups.error().code, Code::kUnsupportedVersion);
  EXPECT_CONTAINS(groups.error().message, "upgrade");
}

TEST(QueueRecords, RefusesMalformedRecords) {
  for (const char* const line : {
           "000000000000000702000000 0105",                    // A short key.
           "00000000000000070200000000 01e80700",              // A byte too many.
           "00000000000000070200000000 0110",                  // The end is before a record.
           "00000000000000070300000004 01000c010000000000",    // It overlaps another page.
           "00000000000000070300000004 010100010000000000",    // Its partition has no end.
           "00000000000000070300000003 01000081020000000000",  // 257 records.
           "00000000000000070100000000 01ac020501ff016a",      // A name runs past the end.
       }) {
    const auto groups = load_hex(sample() + line).groups();
    ASSERT_FALSE(groups) << line;
    EXPECT_EQ(groups.error().code, Code::kCorruptMessage);
  }
}

TEST(QueueProtocol, RefusesARunOfRecordsThatIsCutShort) {
  const rbmq::Header headers[] = {{"a", bytes_of("1")}, {"b", std::nullopt}};
  rbmq::StoredRecord record;
  record.value = bytes_of("value");
  record.headers = headers;
  RecordQueue sent;
  sent.push(record, {});
  RecordQueue received;
  for (std::size_t bytes = 1; bytes < sent.bytes().size(); ++bytes)
    EXPECT_FALSE(received.push_received(sent.bytes().first(bytes)));
  EXPECT_TRUE(received.bytes().empty());
  ASSERT_TRUE(received.push_received(sent.bytes()));
  rbmq::StoredRecord copy;
  received.read_front(copy);
  EXPECT_FALSE(copy.key);
  EXPECT_EQ(copy.text(), "value");
  ASSERT_EQ(copy.headers.size(), 2U);
  EXPECT_FALSE(copy.headers[1].value);
}

}  // namespace
}  // namespace rocket::test::queues
