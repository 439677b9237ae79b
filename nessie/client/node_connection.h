#pragma once

#include <cstdint>

#include "client/context.h"
#include "client/lease_allocator.h"

namespace nessie::internal {

/// One connection to one incarnation of a node, and all that is valid only with it. A link that
/// has closed stays closed, so nothing that was learnt from a node is ever used on its successor.
/// Pin it to keep it across a wait.
class NodeConnection final : public RpcClient {
 public:
  NodeConnection(Context& context, rocketnet::Connection connection)
      : RpcClient(std::move(connection), kNessieRpc), heap_(context, *this) {}

  /// Takes what the node said to a join.
  void adopt(const NodeInfo& facts) { facts_ = facts; }

  void read(WaitGroup& fiber, std::uint64_t offset, MutableBytes into) {
    queue(fiber, Op::read(into, facts_.region.at(offset)));
  }
  void write(WaitGroup& fiber, std::uint64_t offset, Bytes from) {
    queue(fiber, Op::write(from, facts_.region.at(offset)));
  }
  void swap(WaitGroup& fiber, std::uint64_t offset, std::uint64_t expected, std::uint64_t desired,
            std::uint64_t& found) {
    queue(fiber, Op::compare_swap(facts_.region.at(offset), expected, desired, found));
  }
  void add(WaitGroup& fiber, std::uint64_t offset, std::uint64_t addend, std::uint64_t& found) {
    queue(fiber, Op::fetch_add(facts_.region.at(offset), addend, found));
  }

  [[nodiscard]] const NodeInfo& facts() const { return facts_; }
  [[nodiscard]] const Layout& layout() const { return facts_.layout; }
  [[nodiscard]] unsigned number() const { return facts_.number; }
  [[nodiscard]] std::uint32_t owner() const { return facts_.owner; }
  [[nodiscard]] Duration grace() const { return Duration(facts_.grace_ns); }
  [[nodiscard]] bool has_atomics() const {
    return allows(facts_.region.access, rocketnet::Access::kAtomic);
  }
  [[nodiscard]] bool takes_values() const { return open() && !closing_ && has_atomics(); }

  /// This node's view of `node`, as last read.
  [[nodiscard]] View& view(unsigned node) { return facts_.views[node]; }
  /// Reads them all again, unless that was done a moment ago.
  Task<> refresh_views(WaitGroup& fiber, Context& context);
  /// Whether this node's pointers can name the incarnation at the other end of `holder`.
  [[nodiscard]] bool knows(const NodeConnection& holder) const {
    return facts_.views[holder.number()].incarnation() == holder.facts_.incarnation;
  }

  [[nodiscard]] LeaseAllocator& heap() { return heap_; }

  bool mapped = false;     ///< Its memory is in this process: operations end as they are posted.
  bool one_sided = false;  ///< Operations need nothing of the node's CPU.
  bool local = false;      ///< It is on this host.
  bool had_large_value = false;
  std::size_t last_value_bytes = 0;  ///< Of the last value that was too long to come with its key.
  Time full_until{};

  /// A node that has lost its role can still be read. This says for how long it will not have.
  struct ReadLease {
    Time until = Time::max();
    Time renew_at{};
    Time asked_at{};
    bool asking = false;
    bool withheld = false;  ///< The last request for it got none.
    bool used = false;      ///< Since then.
    bool wiped = false;     ///< Only the node can say whether a key is absent or lost.
  };
  ReadLease trust;

 private:
  void on_notice(const RpcMessage& message) override;

  NodeInfo facts_;
  LeaseAllocator heap_;
  bool closing_ = false;
  Time views_read_at_{};
};

}  // namespace nessie::internal
