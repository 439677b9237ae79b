#pragma once

#include <cstdint>

#include "client/context.h"
#include "client/lease_allocator.h"
#include "client/side_chooser.h"
#include "client/use_reporter.h"

namespace nessie::internal {

class TreeCache;

/// A client's connection to one incarnation of a node, with the region key, leases and views that
/// are valid only on it. Once closed it stays closed, so nothing that was learnt from a node is
/// ever used on its successor. Pin it to keep it across a wait.
class NodeConnection final : public RpcClient {
 public:
  NodeConnection(Context& context, rocketnet::Connection connection)
      : RpcClient(std::move(connection), kNessieRpc),
        allocator_(context, *this),
        chooser_(RpcClient::connection().one_sided(), context.data_nodes > 1) {}

  /// Stores the node's reply to a join.
  void set_info(const NodeInfo& info) {
    info_ = info;
    if (info.evicts != 0) uses_.report_keys();
  }

  [[gnu::always_inline]] void read(WaitGroup& group, std::uint64_t offset, MutableBytes into) {
    queue(group, Op::read(into, info_.region.at(offset)));
  }
  [[gnu::always_inline]] void write(WaitGroup& group, std::uint64_t offset, Bytes from) {
    queue(group, Op::write(from, info_.region.at(offset)));
  }
  void swap(WaitGroup& group, std::uint64_t offset, std::uint64_t expected, std::uint64_t desired,
            std::uint64_t& found) {
    if (asks_for_atomics) return ask(group, {offset, expected, desired, 1}, found);
    queue(group, Op::compare_swap(info_.region.at(offset), expected, desired, found));
  }
  void add(WaitGroup& group, std::uint64_t offset, std::uint64_t addend, std::uint64_t& found) {
    if (asks_for_atomics) return ask(group, {.offset = offset, .operand = addend}, found);
    queue(group, Op::fetch_add(info_.region.at(offset), addend, found));
  }
  /// Reports the uses that have gathered. Closes the connection if an atomic that the node was
  /// asked for is overdue, as for any other operation.
  void tick(Time now);
  [[nodiscard]] bool expects_atomics() const { return !asked_atomics_.empty(); }

  [[nodiscard]] const NodeInfo& info() const { return info_; }
  [[nodiscard]] const Layout& layout() const { return info_.layout; }
  [[nodiscard]] unsigned number() const { return info_.number; }
  [[nodiscard]] std::uint32_t owner() const { return info_.owner; }
  [[nodiscard]] Duration grace() const { return Duration(info_.grace_ns); }
  [[nodiscard]] bool has_region() const { return info_.region.access != rocketnet::Access::kNone; }
  [[nodiscard]] bool has_atomics() const {
    return asks_for_atomics || allows(info_.region.access, rocketnet::Access::kAtomic);
  }
  /// The node has said that this shard is ending.
  [[nodiscard]] bool closing() const { return closing_; }
  [[nodiscard]] bool takes_values() const { return open() && !closing_ && has_atomics(); }

  /// This node's view of `node`, as last read.
  [[nodiscard]] View& view(unsigned node) { return info_.views[node]; }
  /// Reads them all again, unless that was done a moment ago.
  Task<> refresh_views(WaitGroup& group, Context& context);
  /// Whether this node's pointers can name the incarnation at the other end of `holder`.
  [[nodiscard]] bool knows(const NodeConnection& holder) const {
    return info_.views[holder.number()].incarnation() == holder.info_.incarnation;
  }

  [[nodiscard]] LeaseAllocator& allocator() { return allocator_; }
  [[nodiscard]] UseReporter& uses() { return uses_; }

  /// Who is to run an operation in `Mode::kAuto`, which is expected to move `bytes`. If the choice
  /// is timed, pass it to `record` when the operation ends.
  [[nodiscard]] Choice choose(Work work, std::size_t bytes, Scheduler& scheduler) {
    // The node would read the same memory, so asking it could only add to the delay.
    return mapped ? Choice() : chooser_.choose(work, bytes, scheduler.now(), bytes_received());
  }
  /// Call it when the request that `choice` led to has been answered, or given up.
  void end_request(Choice& choice, bool answered) {
    if (std::exchange(choice.give_up_at, Time::max()) == Time::max()) return;
    chooser_.end_request(answered, bytes_received());
  }
  void record(const Choice& choice, Time now) { chooser_.record(choice, now); }

  bool mapped = false;     ///< Its memory is in this process: operations end as they are posted.
  bool one_sided = false;  ///< Operations need nothing of the node's CPU.
  bool local = false;      ///< It is on this host.
  /// The node's CPU performs our atomics, because a card cannot. Only nodes ask that of one
  /// another: a client does better to have the node make its whole write.
  bool asks_for_atomics = false;
  std::size_t last_get_bytes = 0;    ///< What the next get is expected to find.
  std::size_t last_value_bytes = 0;  ///< Of the last value that was too long to come with its key.
  Time full_until{};
  IndexShape index_shape;                 ///< As last read.
  std::shared_ptr<TreeCache> tree_cache;  ///< Set when its tree is first read across a network.

  /// How long reads of the node are valid. Its memory stays readable after it has been replaced.
  struct ReadLease {
    Time until = Time::max();
    Time renew_at{};
    Time asked_at{};
    bool asking = false;
    bool withheld = false;  ///< The last renewal was refused.
    bool used = false;      ///< An operation has needed it since the last renewal.
    bool wiped = false;     ///< Only the node can say whether a key is absent or lost.
  };
  ReadLease read_lease;

 private:
  struct AskedAtomic {
    WaitGroup* group = nullptr;
    std::uint64_t* found = nullptr;
  };

  void ask(WaitGroup& group, const AtomicNotice& atomic, std::uint64_t& found);
  void on_notice(const RpcMessage& message) override;
  void on_close() override;

  Queue<AskedAtomic> asked_atomics_;
  NodeInfo info_;
  LeaseAllocator allocator_;
  UseReporter uses_{*this};
  SideChooser chooser_;
  bool closing_ = false;
  Time views_read_at_{};
};

}  // namespace nessie::internal
