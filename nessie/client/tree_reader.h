#pragma once

#include <cstdint>
#include <string>
#include <string_view>
#include <vector>

#include "client/node_connection.h"
#include "client/tree_cache.h"
#include "client/tree_page.h"

namespace nessie::internal {

/// How one attempt to read a tree ended.
enum class TreeStep : std::uint8_t {
  kDone,
  kRetry,  ///< The link broke, or a node is being changed. Pause and try again, or ask the home.
  kHeld,   ///< Only the home can answer.
  kMoved,  ///< The guard's record is no longer that version.
};

/// One state of one leaf. While its stamp is there, each of its keys has the same entry.
struct LeafMark {
  std::uint64_t incarnation = 0;  ///< Of the shard, or 0 if nothing is marked.
  std::uint64_t offset = 0;
  std::uint64_t stamp = 0;
};

/// The version of a meganode's record that the caller saw before it began. A reader that is given
/// one confirms it after reading the leaves. It keeps `mark` up to date, which makes that one small
/// read, so keep the guard for the next call.
struct MeganodeGuard {
  MeganodeId id = 0;
  Version version = 0;
  LeafMark mark{};  ///< It may be left empty.
};

/// Reads a shard's tree and its entries one-sidedly, one call at a time. The caller retries, and
/// after kDone checks the read lease, and for a miss or a page that the home is not wiped.
/// Whatever a call is given must last until it ends. docs/tables-design.md has the protocol.
class TreeReader {
 public:
  /// Both must outlive it.
  TreeReader(Context& context, WaitGroup& group) : context_(context), group_(group) {}

  /// Finds a stored key, and copies its value to `sink` if there is one. `guard` may be null. It is
  /// confirmed only if the key is not found.
  Task<TreeStep> find(NodeConnection& home, std::string_view key, const Sink* sink,
                      MeganodeGuard* guard);
  /// Fills `page`, which ends before the first key that is held. If that leaves nothing, it gives
  /// kHeld. `guard` may be null.
  Task<TreeStep> read_page(NodeConnection& home, const TreeRange& range, TreePage& page,
                           MeganodeGuard* guard);
  Task<TreeStep> confirm(NodeConnection& home, MeganodeGuard& guard);

  // tree_reader_mapped.cc: the same where `home.mapped`, with no coroutine and no wait. The calls
  // above choose these by themselves.
  [[nodiscard]] TreeStep find_mapped(NodeConnection& home, std::string_view key, const Sink* sink,
                                     MeganodeGuard* guard);
  [[nodiscard]] TreeStep read_page_mapped(NodeConnection& home, const TreeRange& range,
                                          TreePage& page, MeganodeGuard* guard);

  // After a `find` that gave kDone.
  /// Whether the key has an entry, which may have expired.
  [[nodiscard]] bool found() const { return found_; }
  [[nodiscard]] const EntryHeader& entry() const { return entry_; }
  /// False if the sink would not take the value.
  [[nodiscard]] bool delivered() const { return delivered_; }
  /// If the key was found, its leaf. That of a meganode's record goes into its guard.
  [[nodiscard]] const LeafMark& mark() const { return mark_; }

 private:
  /// What a node turned out to be.
  enum class Verdict : std::uint8_t { kWhole, kTorn, kGone };
  /// The search of a tree whose memory is in this process.
  class InPlace;

  [[nodiscard]] bool has_fault(InjectedFault fault) const { return context_.hooks.fault == fault; }
  [[nodiscard]] TreeNode::Side side_of(const TreeNode& node, TreeProbe probe,
                                       TreeNode::Position position) const {
    return node.level() == 0 && has_fault(InjectedFault::kNoFenceCheck)
               ? TreeNode::Side::kWithin
               : node.side_of(probe, position);
  }
  [[nodiscard]] bool skips(const MeganodeGuard* guard) const {
    return guard == nullptr || has_fault(InjectedFault::kNoMeganodeConfirm);
  }
  void name_record(MeganodeId id);
  /// After the guard's record has been looked up, in place of what the caller asked for.
  [[nodiscard]] TreeStep judge_record(TreeStep lookup, Version version, MeganodeGuard& guard);

  // Across a network.
  void attach(NodeConnection& home);
  Task<TreeStep> find_word(NodeConnection& home, std::string_view key, Slot& word);
  Task<TreeStep> read_entry(NodeConnection& home, std::string_view key, Slot word,
                            const Sink* sink);
  Task<TreeStep> plan_page(NodeConnection& home, const TreeRange& range, PagePlanner& planner);
  Task<TreeStep> read_leaves(NodeConnection& home, TreeRoute route);
  [[nodiscard]] bool follow(const TreeRoute& route, Verdict verdict);
  [[nodiscard]] bool open_next_leaf(std::size_t number, TreeProbe probe);
  [[nodiscard]] MutableBytes borrow_buffer(std::size_t bytes);
  void queue_plan(NodeConnection& home);
  void queue_entries(NodeConnection& home, std::byte* into);
  [[nodiscard]] Verdict open_copy(std::size_t number, TreeNode& node) const;
  void forget(NodeRef node);
  [[nodiscard]] bool is_late(const NodeConnection& home, Time begun);
  [[nodiscard]] bool checksum_matches(const EntryHeader& header, std::string_view key,
                                      Bytes value) const;
  [[nodiscard]] bool checksums_match(const std::byte* entries) const;
  void queue_stamp(NodeConnection& home, const LeafMark& mark);
  Task<TreeStep> settle_guard(NodeConnection& home, MeganodeGuard asked, MeganodeGuard& guard);

  [[nodiscard]] TreeStep confirm_mapped(NodeConnection& home, Bytes memory, MeganodeGuard& guard);

  Context& context_;
  WaitGroup& group_;
  bool found_ = false;
  bool delivered_ = false;
  EntryHeader entry_;
  LeafMark mark_;

  PagePlanner planner_;
  PagePlanner later_planner_;
  std::vector<LeafMark> leaves_read_;
  std::string record_key_;

  TreeGeometry geometry_;
  TreeCache* cache_ = nullptr;  ///< The connection's, or null.
  std::vector<TreeHop> plan_;
  std::vector<MutableBytes> copies_;  ///< Of the plan's nodes, in `buffer_`.
  std::vector<std::byte> buffer_;
  TreeNode leaf_;  ///< After `read_leaves`, the first of those.
  TreeNode::Position position_;
  std::uint64_t word_read_ = 0;
  std::uint64_t stamp_read_ = 0;
  std::size_t keys_per_leaf_ = 24;  ///< A running estimate.
};

}  // namespace nessie::internal
