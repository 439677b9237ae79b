#pragma once

#include <cstdint>
#include <optional>
#include <vector>

#include "client/context.h"
#include "client/lease_allocator.h"
#include "runtime/channel.h"

namespace nessie::internal {

/// One connection to one incarnation of a node, and all that is valid only with it. A link that
/// has closed stays closed, so nothing that was learnt from a node is ever used on its successor.
/// Pin it to keep it across a wait.
class NodeConnection final : public Channel {
 public:
  struct Reply {
    const Sink* sink = nullptr;  ///< For the body.
    Message message{};
    std::optional<Error> error{};
  };

  NodeConnection(Context& context, rocketnet::Connection connection)
      : Channel(std::move(connection)), heap_(context, *this) {}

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

  /// Sends `head`, a `Message` and its key, under a new id. The fiber's round ends with the reply,
  /// or fails without one.
  void request(WaitGroup& fiber, MutableBytes head, Bytes body, Reply& reply);
  void enforce_reply_deadlines(Time now);
  [[nodiscard]] bool expects_reply() const { return spare_ids_.size() < open_requests_.size(); }
  [[nodiscard]] std::uint64_t bytes_received() const { return bytes_received_; }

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
  [[nodiscard]] Pin pin() { return Pin(users_); }
  [[nodiscard]] bool pinned() const { return users_ > 0; }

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
  struct OpenRequest {
    std::uint32_t id = 0;  ///< Its position, and above that how often the position was used.
    WaitGroup* fiber = nullptr;
    Reply* reply = nullptr;
  };

  void on_receive(const Message& message, Bytes key, Bytes body) override;
  void on_dropped(const Message& message, const Error& why) override;
  void on_close() override { enforce_reply_deadlines(Time::max()); }
  /// Null if the reply comes too late, or answers nothing.
  [[nodiscard]] OpenRequest* request_of(const Message& reply);
  void finish(OpenRequest& request, bool answered);

  NodeInfo facts_;
  LeaseAllocator heap_;
  unsigned users_ = 0;
  bool closing_ = false;
  Time views_read_at_{};
  std::uint64_t bytes_received_ = 0;
  std::vector<OpenRequest> open_requests_;
  std::vector<std::uint32_t> spare_ids_;
};

}  // namespace nessie::internal
