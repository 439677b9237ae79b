#pragma once

#include <map>
#include <string>

#include "nessie/rig.h"
#include "shard/mutation_log.h"
#include "shard/tree_cursor.h"

// An owned shard's index without its node, for the tests of the tree.

namespace nessie::test {

/// The kinds of key that strain a tree in different ways.
enum class KeyKind : std::uint8_t { kShort, kBinary, kSequential, kLong, kSharedPrefix, kMixed };
inline constexpr std::array kKeyKinds{KeyKind::kShort, KeyKind::kBinary,       KeyKind::kSequential,
                                      KeyKind::kLong,  KeyKind::kSharedPrefix, KeyKind::kMixed};

/// A stored key. The same arguments give the same one.
[[nodiscard]] std::string tree_key(KeyKind kind, std::uint64_t number);
/// How many seeds to try: `usual`, or $ROCKET_TEST_SEEDS.
[[nodiscard]] std::uint64_t tree_seeds(std::uint64_t usual);

/// An index, and the `std::map` that its table keys must agree with.
class TreeHome {
 public:
  struct Shape {
    std::size_t node_bytes = 0;
    std::uint32_t blocks = 1024;
    std::uint32_t spare_blocks = 0;
    bool evicts = false;
  };
  static constexpr std::uint64_t kStoreId = 77;

  explicit TreeHome(const Shape& shape);

  /// Returns false, and sets `wanted_class`, if there is no room.
  bool try_put(const std::string& key, const std::string& value, Expiry expiry = kNever);
  void put(const std::string& key, const std::string& value) { ASSERT_TRUE(try_put(key, value)); }
  void erase(const std::string& key);
  [[nodiscard]] internal::ItemId find(const std::string& key) const {
    return index.find(key, index.hash_of(key));
  }
  /// Frees the cells that were retired, as if the grace period had passed.
  void recycle();

  /// Checks every rule of the format in every node, and that the leaves have the model's keys.
  [[nodiscard]] testing::AssertionResult is_sound();
  /// The share of the leaves' bytes that is in use.
  [[nodiscard]] double leaf_load() const;
  [[nodiscard]] std::uint64_t nodes() const { return index.tree().writer().nodes(); }

  internal::Layout layout;
  internal::HashIndex index;
  internal::MutationLog log{index};
  std::map<std::string, std::string> model;
  unsigned wanted_class = 0;

 private:
  Version version_ = 0;
};

}  // namespace nessie::test
