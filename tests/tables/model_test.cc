// Random operations on a table, against std::map. `ROCKET_TEST_SEEDS` is how many seeds each kind
// of key gets, and `ROCKET_TEST_SEED` the first.

#include "tables/table_rig.h"

namespace nessie::test {
namespace {

enum class KeyStyle : std::uint8_t { kShort, kLong, kBinary, kSequential, kSharedPrefix };

/// Makes each call on a table through one of several clients, whose caches go stale in between, and
/// on a map.
class MapComparison {
 public:
  MapComparison(std::span<Client> clients, KeyStyle style, std::uint64_t seed)
      : clients_(clients),
        name_(fmt::format("style {}", static_cast<int>(style))),
        style_(style),
        random_(seed * 8 + static_cast<unsigned>(style)) {}

  /// While it is not `growing`, erasures outweigh puts.
  void step(bool growing) {
    const std::uint64_t choice = random_.below(100);
    if (choice < 15) return check_get();
    if (choice < 30) return check_scan();
    if (choice < 32) return growing ? check_load() : check_erase_range();
    if (choice < 33) return check_erase_range();
    if (choice < 40) return check_batch();
    if (choice < (growing ? 85 : 55)) return check_put();
    check_erase();
  }

  void check_all_and_drop() {
    Contents contents;
    for (const auto& [key, stored] : map_) contents.emplace(key, stored.value);
    for (Client& client : clients_) EXPECT_TRUE(has_exactly(client.table(name_), contents));
    EXPECT_OK(clients_.front().drop_table(name_));
    for (Client& client : clients_) EXPECT_TRUE(has_exactly(client.table(name_), {}));
  }

 private:
  struct Stored {
    std::string value;
    Version version = 0;  ///< 0 after a load, which does not tell it.
  };

  Table table() { return clients_[random_.below(clients_.size())].table(name_); }
  bool one_in(std::uint64_t count) { return random_.below(count) == 0; }

  std::string letters(std::string_view alphabet, std::size_t most) {
    std::string text(random_.below(most + 1), '\0');
    for (char& letter : text) letter = alphabet[random_.below(alphabet.size())];
    return text;
  }

  std::string new_key() {
    switch (style_) {
      case KeyStyle::kShort:
        return letters("abc", 6);
      case KeyStyle::kLong: {
        std::string key = letters("ab", 8);
        key.resize(one_in(3) ? kMaxTableKeyBytes : random_.below(kMaxTableKeyBytes), 'k');
        return key;
      }
      case KeyStyle::kBinary:
        return letters(std::string_view("\0\x01\x7f\x80\xff", 5), 10);
      case KeyStyle::kSequential:
        return fmt::format("{:08}", ++sequence_);
      case KeyStyle::kSharedPrefix:
        break;
    }
    return std::string(one_in(2) ? 300 : kMaxTableKeyBytes - 8, 'p') + letters("opq", 8);
  }

  /// As often as not, one that is there.
  std::string any_key() {
    if (map_.empty() || one_in(2)) return one_in(40) ? "" : new_key();
    return std::next(map_.begin(), static_cast<std::ptrdiff_t>(random_.below(map_.size())))->first;
  }

  std::string any_value() {
    return random_bytes(random_.below(one_in(100) ? 100 * kKiB
                                      : one_in(4) ? 2
                                                  : 300),
                        random_.next());
  }

  /// The texts of a range.
  struct Bounds {
    std::string from;
    std::optional<std::string> to;
    std::string prefix;

    [[nodiscard]] KeyRange range() const { return {from, to, prefix}; }
    [[nodiscard]] bool has(const std::string& key) const {
      return key >= from && (!to || key < *to) && key.starts_with(prefix);
    }
  };

  Bounds any_bounds() {
    Bounds bounds;
    if (!one_in(3)) bounds.from = any_key();
    if (!one_in(3)) bounds.to = any_key();
    if (bounds.to && *bounds.to < bounds.from && !one_in(8)) bounds.to->swap(bounds.from);
    if (one_in(3)) {
      bounds.prefix = any_key();
      bounds.prefix.resize(bounds.prefix.size() - random_.below(bounds.prefix.size() / 2 + 1));
    }
    return bounds;
  }

  void check_get() {
    const std::string key = any_key();
    std::string value;
    const Result<Outcome> got = table().run(Operation::get(key, value));
    const auto found = map_.find(key);
    if (found == map_.end()) {
      EXPECT_ERROR(got, Errc::kNotFound);
      return;
    }
    ASSERT_OK(got);
    EXPECT_TRUE(value == found->second.value);
    if (found->second.version == 0) found->second.version = got->version;
    EXPECT_EQ(got->version, found->second.version);
  }

  /// Gives `operation` a condition at times, and returns how that should make it fail.
  std::optional<Errc> add_condition(Operation& operation) {
    const auto found = map_.find(std::string(operation.key));
    const bool puts = operation.verb == Verb::kPut;
    if (puts && one_in(6)) {
      operation = operation.if_absent();
      return found != map_.end() ? std::optional(Errc::kExists) : std::nullopt;
    }
    const bool on_version = one_in(6);
    if (found == map_.end()) {
      if (on_version) operation = operation.if_version(1);
      return on_version || !puts ? std::optional(Errc::kNotFound) : std::nullopt;
    }
    if (!on_version) return std::nullopt;
    const bool right = found->second.version != 0 && one_in(2);
    operation = operation.if_version(right ? found->second.version : 1);
    return right ? std::nullopt : std::optional(Errc::kExists);
  }

  void check_put() {
    const std::string key = any_key();
    const std::string value = any_value();
    Operation put = Operation::put(key, value);
    if (const std::optional<Errc> refusal = add_condition(put)) {
      EXPECT_ERROR(table().run(put), *refusal);
      return;
    }
    map_[key] = {value, must(table().run(put)).version};
  }

  void check_erase() {
    const std::string key = any_key();
    Operation erase = Operation::erase(key);
    if (const std::optional<Errc> refusal = add_condition(erase)) {
      EXPECT_ERROR(table().run(erase), *refusal);
      return;
    }
    EXPECT_OK(table().run(erase));
    map_.erase(key);
  }

  // The operations of a batch that have one key take effect in order.
  void check_batch() {
    std::vector<std::string> keys(1 + random_.below(24));
    std::vector<std::string> values(keys.size());
    std::vector<Operation> batch;
    for (std::size_t i = 0; i < keys.size(); ++i) {
      keys[i] = i > 0 && one_in(4) ? keys[random_.below(i)] : any_key();
      values[i] = any_value();
      batch.push_back(one_in(3)   ? Operation::get(keys[i], values[i])
                      : one_in(3) ? Operation::erase(keys[i])
                                  : Operation::put(keys[i], values[i]));
    }
    table().run(batch);
    for (std::size_t i = 0; i < keys.size(); ++i) {
      if (batch[i].verb == Verb::kPut) {
        map_[keys[i]] = {values[i], must(batch[i].result).version};
      } else if (!map_.contains(keys[i])) {
        EXPECT_ERROR(batch[i].result, Errc::kNotFound);
      } else {
        EXPECT_OK(batch[i].result);
        EXPECT_TRUE(batch[i].verb == Verb::kErase || values[i] == map_[keys[i]].value);
        if (batch[i].verb == Verb::kErase) map_.erase(keys[i]);
      }
    }
  }

  void check_scan() {
    const Bounds bounds = any_bounds();
    const RangeOptions options{.reverse = one_in(2),
                               .limit = one_in(3) ? SIZE_MAX : random_.below(40),
                               .keys_only = one_in(4)};
    std::vector<const std::pair<const std::string, Stored>*> expected;
    for (const auto& entry : map_) {
      if (bounds.has(entry.first)) expected.push_back(&entry);
    }
    if (options.reverse) std::ranges::reverse(expected);
    expected.resize(std::min(expected.size(), options.limit));
    std::size_t count = 0;
    for (const Result<TableEntry>& entry : table().range(bounds.range(), options)) {
      ASSERT_OK(entry);
      ASSERT_LT(count, expected.size());
      const auto& [key, stored] = *expected[count++];
      ASSERT_TRUE(entry->key == key) << "entry " << count;
      EXPECT_TRUE(options.keys_only ? entry->value.empty() : entry->value == stored.value);
      EXPECT_TRUE(stored.version == 0 || entry->version == stored.version);
    }
    EXPECT_EQ(count, expected.size());
  }

  void check_erase_range() {
    const Bounds bounds = any_bounds();
    const std::size_t erased =
        std::erase_if(map_, [&](const auto& entry) { return bounds.has(entry.first); });
    EXPECT_EQ(must(table().erase_range(bounds.range())), erased);
  }

  void check_load() {
    Contents contents;
    for (std::uint64_t left = random_.below(200); left > 0; --left)
      contents[new_key()] = any_value();
    EXPECT_EQ(must(table().load_all(contents)), contents.size());
    for (const auto& [key, value] : contents) map_[key] = {value};
  }

  std::span<Client> clients_;
  const std::string name_;
  const KeyStyle style_;
  rocket::sim::Random random_;
  std::uint64_t sequence_ = 0;
  std::map<std::string, Stored> map_;
};

std::uint64_t model_setting(const char* name) {
  const char* const given = std::getenv(name);
  return given != nullptr ? std::stoull(given) : 1;
}

/// The write policy, and the transport.
class TableAgainstMap : public testing::TestWithParam<std::tuple<std::string, std::string>> {};

TEST_P(TableAgainstMap, RandomOperationsAgreeInEveryModeForEveryKindOfKey) {
  using enum KeyStyle;
  const PeerStore store(std::get<1>(GetParam()), 2, std::get<0>(GetParam()) == "owned",
                        {"--memory", "64M", "--meganode-size", "64K"});
  std::vector<Client> clients;
  for (const Mode mode : kModes) clients.push_back(store.connect(mode));
  const unsigned steps = scaled(300, 60);
  const std::uint64_t first = model_setting("ROCKET_TEST_SEED");
  for (std::uint64_t seed = first; seed < first + model_setting("ROCKET_TEST_SEEDS"); ++seed) {
    for (const KeyStyle style : {kShort, kLong, kBinary, kSequential, kSharedPrefix}) {
      MapComparison comparison(clients, style, seed);
      for (unsigned step = 0; step < steps; ++step) {
        comparison.step(step < steps * 2 / 3);
        ASSERT_FALSE(HasFailure())
            << "seed " << seed << ", style " << static_cast<int>(style) << ", step " << step;
      }
      comparison.check_all_and_drop();
    }
  }
  EXPECT_TRUE(must(clients.front().tables()).empty());
  EXPECT_TRUE(before_long([&] {
    const NodeStatistics left = table_totals(clients.front());
    return left.table_keys == 0 && left.meganodes == 0 && left.used_bytes == left.tree_bytes;
  }));
}

INSTANTIATE_TEST_SUITE_P(, TableAgainstMap,
                         testing::Values(std::tuple("direct", "shm"), std::tuple("owned", "tcp")),
                         [](const auto& store) {
                           return std::get<0>(store.param) + "_" + std::get<1>(store.param);
                         });

}  // namespace
}  // namespace nessie::test
