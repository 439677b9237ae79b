#include "tables/tree_rig.h"

#include "durability/durable_rig.h"

namespace nessie::test {
namespace {

using internal::NodeRef;
using internal::OpenNode;

/// A node, and the fences that its parent gives it.
struct ExpectedNode {
  NodeRef ref;
  std::string low;
  std::string high;
};

/// What is wrong with the node, or null. Its keys go into `keys`.
const char* flaw_in(const OpenNode& node, const ExpectedNode& expected, std::uint64_t identity,
                    std::vector<std::string>& keys) {
  const internal::TreeNodeHeader& header = node.header();
  if (header.stamp % 2 != 0) return "an odd stamp";
  if (header.checksum != internal::tree_checksum(node.bytes(), identity)) return "a wrong checksum";
  if (node.low() != expected.low || node.high() != expected.high) return "wrong fences";
  std::size_t suffix_bytes = 0;
  for (unsigned i = 0; i < node.count(); ++i) {
    const std::string key = std::string(node.prefix()).append(node.suffix(i));
    if (key < expected.low || (!expected.high.empty() && key >= expected.high)) {
      return "a key outside its fences";
    }
    if (i > 0 && key <= keys.back()) return "keys out of order";
    if (node.head(i) != internal::key_head(node.suffix(i))) return "a wrong head";
    suffix_bytes += node.suffix(i).size();
    keys.push_back(key);
  }
  return suffix_bytes == header.suffix_bytes ? nullptr : "a wrong count of bytes";
}

}  // namespace

std::string tree_key(KeyKind kind, std::uint64_t number) {
  internal::Random random(number);
  const auto text = [&random](std::size_t bytes, std::string_view alphabet) {
    std::string drawn(bytes, ' ');
    for (char& letter : drawn) letter = alphabet[random.below(alphabet.size())];
    return drawn;
  };
  const internal::MeganodeId id = internal::mix(random.below(3) + 1);
  if (kind == KeyKind::kMixed) kind = kKeyKinds.at(random.below(kKeyKinds.size() - 1));
  switch (kind) {
    case KeyKind::kShort:
      return internal::entry_key(id, text(random.below(24), "abcdefgh"));
    case KeyKind::kBinary:
      return internal::entry_key(id, text(random.below(9), {"\0\0\1\x7f\x80\xff", 6}));
    case KeyKind::kSequential:
      return internal::entry_key(id, fmt::format("{:012}", number));
    case KeyKind::kLong:
      return internal::entry_key(
          id, text(4, "abcdefgh") +
                  std::string(number % 4 == 0 ? kMaxTableKeyBytes - 4 : random.below(4000), 'l'));
    default:
      return internal::entry_key(
          id, std::string(random.below(4) * 1363, 'p') + text(random.below(8), "aopqz"));
  }
}

std::uint64_t tree_seeds(std::uint64_t usual) { return count_from("ROCKET_TEST_SEEDS", usual); }

TreeHome::TreeHome(const Shape& shape)
    : layout{internal::plan_index(shape.blocks * internal::kBlockBytes, 1000, 3), shape.blocks,
             shape.spare_blocks},
      index(must(rocketnet::Region::create(layout.region_bytes(), {.reserve = false})),
            {.incarnation = 0x5eed5eed5eed5ee4,
             .layout = layout,
             .region = {},
             .evicts = static_cast<std::uint8_t>(shape.evicts)},
            {.id = kStoreId, .tree_node_bytes = shape.node_bytes}, 1) {}

bool TreeHome::try_put(const std::string& key, const std::string& value, Expiry expiry) {
  const internal::Mutation mutation{
      {.version = ++version_, .bytes = value.size(), .expiry = expiry}, value};
  const internal::HashIndex::Allocation room =
      index.allocate(find(key), key, index.hash_of(key), mutation.class_needed(key));
  wanted_class = room.wanted_class;
  if (!room.place) return false;
  index.write_entry(*room.place, key, mutation);
  log.replace(room.id, room.place);
  if (internal::is_table_key(key)) model[key] = value;
  return true;
}

void TreeHome::erase(const std::string& key) {
  if (const internal::ItemId id = find(key); id != internal::kNoItem) log.replace(id, std::nullopt);
  model.erase(key);
}

void TreeHome::recycle() {
  index.start_grace_period({});
  index.recycle(internal::Time::max());
}

testing::AssertionResult TreeHome::is_sound() {
  const internal::Tree& tree = index.tree();
  std::vector<ExpectedNode> row;
  if (tree.root()) row.push_back({tree.root(), "", ""});
  std::uint64_t seen = 0;
  auto wanted = model.begin();
  for (unsigned level = tree.levels(); level-- > 0;) {
    std::vector<ExpectedNode> below;
    for (std::size_t i = 0; i < row.size(); ++i, ++seen) {
      OpenNode node;
      std::vector<std::string> keys;
      const char* flaw =
          !tree.writer().open(row[i].ref, level, node)
              ? "no header"
              : flaw_in(node, row[i], tree.writer().geometry().identity_of(row[i].ref), keys);
      if (node.header().right != (i + 1 < row.size() ? row[i + 1].ref : NodeRef())) {
        flaw = "a wrong right link";
      }
      if (tree.writer().owner_of(node.ref.place()) != internal::kTreeNodeOwner) flaw = "no cell";
      for (unsigned child = 0; flaw == nullptr && level > 0 && child <= keys.size(); ++child) {
        below.push_back({node.child(child), child == 0 ? row[i].low : keys[child - 1],
                         child == keys.size() ? row[i].high : keys[child]});
      }
      for (unsigned at = 0; flaw == nullptr && level == 0 && at < keys.size(); ++at) {
        const internal::Slot word{node.value(at)};
        const bool same = wanted != model.end() && wanted->first == keys[at] && word.points() &&
                          word.place() == index.published(find(keys[at])).place() &&
                          rocketnet::text_of(index.value(word.place())) == wanted++->second;
        if (!same) flaw = "a key or a word that the model lacks";
      }
      if (flaw != nullptr) {
        return testing::AssertionFailure() << "node " << i << " of level " << level << ": " << flaw;
      }
    }
    row = std::move(below);
  }
  if (wanted != model.end()) return testing::AssertionFailure() << "a key is missing";
  if (seen != nodes()) return testing::AssertionFailure() << nodes() - seen << " nodes have leaked";
  return testing::AssertionSuccess();
}

double TreeHome::leaf_load() const {
  double used = 0;
  double all = 0;
  OpenNode leaf;
  for (bool more = index.tree().find_leaf({""}, leaf); more;) {
    used += static_cast<double>(leaf.used_bytes());
    all += static_cast<double>(leaf.bytes().size());
    more = leaf.header().right && index.tree().writer().open(leaf.header().right, 0, leaf);
  }
  return used / all;
}

}  // namespace nessie::test
