#include "core/event_loop.h"
#include "sim/world.h"

#if defined(__SANITIZE_THREAD__)
extern "C" void AnnotateIgnoreWritesBegin(const char* file, int line);
extern "C" void AnnotateIgnoreWritesEnd(const char* file, int line);
#endif

namespace rocket::sim {
namespace {

using namespace rocketnet;

/// A sender waits while the peer has this much unread, as it would for a socket or for credit.
constexpr std::size_t kInboxBytes = 256 * kKiB;
/// How far down the queue an operation may be and still go first.
constexpr std::size_t kWindow = 16;

/// A transfer may race with the memory's owner by design. The thread sanitizer does not see a real
/// device's accesses either.
void copy_as_device(std::byte* to, const std::byte* from, std::size_t bytes) {
#if defined(__SANITIZE_THREAD__)
  AnnotateIgnoreWritesBegin(__FILE__, __LINE__);
  net::copy_shared(to, from, bytes);
  AnnotateIgnoreWritesEnd(__FILE__, __LINE__);
#else
  net::copy_shared(to, from, bytes);
#endif
}

bool may_be_overtaken(const Op& op) {
  return op.kind == OpKind::kRead || net::access_needed(op.kind) == Access::kAtomic;
}

class SimLink final : public net::Link {
 public:
  SimLink(net::LinkSetup setup, std::string peer, Place place)
      : Link(std::move(setup), std::move(peer)),
        place_(std::move(place)),
        world_(*place_.world),
        party_(*place_.party),
        wire_(*place_.wire),
        mine_(wire_.ends[place_.role == net::Role::kCaller ? 0 : 1]),
        theirs_(wire_.ends[place_.role == net::Role::kCaller ? 1 : 0]),
        random_(wire_.seed + static_cast<std::uint64_t>(place_.role)) {
    established();
  }

  std::size_t poll() override {
    ticked_ = false;
    if (ended()) return 0;
    const std::size_t work = advance();
    poll_served();
    return work + (ended() ? 0 : take_arrivals());
  }

 private:
  struct Pending {
    Op op;
    std::size_t start = 0;  ///< A transfer begins here, and wraps around.
    std::size_t moved = 0;
    bool done = false;
  };

  [[nodiscard]] std::size_t backlog_bytes() const override { return messages_.size(); }

  void enqueue(std::span<const Op> batch, Ticket /*first*/) override {
    for (Op op : batch) {
      if (op.kind == OpKind::kSend) {
        op.bytes =
            append_frame(messages_, net::FrameType::kMessage, {op.local, op.bytes}, op.suffix);
      }
      pending_.push({op});
    }
    count_doorbell();
  }

  /// These take no step and draw no number: liveness probes follow the real clock.
  void enqueue_control(Bytes head, Bytes tail) override {
    const std::lock_guard lock(world_.mutex);
    if (!connected() || party_.stalled()) return;
    append_frame(theirs_.inbox, net::FrameType::kControl, head, tail);
    theirs_.wake();
  }

  void transmit() override { heat(); }

  Result<std::uint32_t> grant(const std::shared_ptr<net::Memory>& memory, Access access) override {
    const std::lock_guard lock(world_.mutex);
    return mine_.exposed.add(memory->mapping(), access);
  }

  void withdraw(std::uint32_t key) override {
    const std::lock_guard lock(world_.mutex);
    mine_.exposed.remove(key);
  }

  void shut() override {
    const std::lock_guard lock(world_.mutex);
    mine_ = {.closed = true};
    theirs_.wake();
    pending_ = {};
  }

  bool on_frame(const net::FrameHeader& /*header*/, Bytes body) override {
    const auto notice = net::take<net::NoticeBody>(body).value();
    deliver_write(notice.imm, notice.bytes);
    return true;
  }

  void on_tick() override { ticked_ = true; }

  bool arm() override {
    // Cooling at a tick would let the real clock reorder the worker's links.
    if (std::exchange(ticked_, false)) return false;
    const std::lock_guard lock(world_.mutex);
    if (!world_.served.empty() && !is_served()) return false;
    if (!held_up() && (!mine_.inbox.empty() || !connected() || can_advance())) return false;
    mine_.waker = [this] {
      (void)reactor().submit([this, alive = weak_from_this()] {
        if (!alive.expired()) heat();
      });
    };
    return true;
  }

  // Those that follow, up to `advance`, need the lock.

  [[nodiscard]] bool connected() const { return !wire_.broken && !theirs_.closed; }

  [[nodiscard]] bool held_up() const { return party_.stalled() || wire_.blocked; }

  [[nodiscard]] bool is_served() const {
    return std::any_of(world_.served.begin(), world_.served.end(), [this](const Worker* worker) {
      return worker->descriptor() == reactor().loop()->descriptor();
    });
  }

  [[nodiscard]] bool lacks_room(const Op& op) const {
    return (op.kind == OpKind::kSend || op.kind == OpKind::kWriteWithImm) &&
           theirs_.inbox.size() >= kInboxBytes;
  }

  bool can_advance() {
    return !pending_.empty() && connected() && !held_up() &&
           (pending_.front().done || !lacks_room(pending_.front().op));
  }

  /// Any unfinished operation up to the first that nothing may overtake.
  Pending* choose() {
    std::array<Pending*, kWindow> choices{};
    std::size_t count = 0;
    for (std::size_t i = 0; i < std::min(pending_.size(), kWindow); ++i) {
      Pending& pending = pending_[i];
      if (pending.done) continue;
      if (!lacks_room(pending.op)) choices.at(count++) = &pending;
      if (!may_be_overtaken(pending.op)) break;
    }
    return count == 0 ? nullptr : choices.at(random_.below(count));
  }

  void move_piece(Pending& pending, std::byte* remote) {
    const Op& op = pending.op;
    const bool tears = (op.bytes != 8 || op.remote.offset % 8 != 0) && random_.below(2) == 0;
    if (tears && pending.moved == 0) pending.start = random_.below(op.bytes);
    const std::size_t at = (pending.start + pending.moved) % op.bytes;
    std::size_t count = std::min(op.bytes - pending.moved, op.bytes - at);
    if (tears) count = 1 + random_.below(count);
    if (op.kind == OpKind::kRead) {
      copy_as_device(op.local + at, remote + at, count);
    } else {
      copy_as_device(remote + at, op.local + at, count);
    }
    pending.moved += count;
  }

  Result<void> perform(Pending& pending) {
    const Op& op = pending.op;
    if (op.kind == OpKind::kSend) {
      theirs_.inbox.append(messages_.bytes().first(op.bytes));
      messages_.consume(op.bytes);
      theirs_.wake();
    } else if (op.bytes > 0) {
      const Access needed = net::access_needed(op.kind);
      std::byte* const remote = theirs_.exposed.resolve(op.remote, op.bytes, needed);
      if (remote == nullptr) return fail(theirs_.exposed.refusal(op.remote, op.bytes, needed));
      if (needed == Access::kAtomic) {
        net::put_bytes(op.local,
                       net::encode(net::apply_atomic(op.kind, remote, op.operand, op.desired)));
      } else {
        move_piece(pending, remote);
        if (pending.moved < op.bytes) return {};
      }
    }
    if (op.kind == OpKind::kWriteWithImm) {
      append_frame(theirs_.inbox, net::FrameType::kNotice,
                   net::encode(net::NoticeBody{op.imm, static_cast<std::uint32_t>(op.bytes)}));
      theirs_.wake();
    }
    pending.done = true;
    return {};
  }

  void count_step(const Pending& pending) {
    world_.trace = Random(world_.trace ^ random_.next() ^ pending.op.remote.offset).next();
    ++party_.steps;
    if (party_.killed()) party_.cut();
    if (world_.options.cut_chance > 0 && random_.chance(world_.options.cut_chance)) wire_.cut();
  }

  /// Takes some steps, and reports some of what is done. Returns whether there was any to take.
  bool advance() {
    if (pending_.empty()) return false;
    std::unique_lock lock(world_.mutex);
    if (!can_advance()) return false;
    for (auto steps = random_.below(world_.options.steps_per_poll + 1); steps > 0; --steps) {
      Pending* const next = can_advance() ? choose() : nullptr;
      if (next == nullptr) break;
      if (const auto performed = perform(*next); !performed) {
        report_done();
        lock.unlock();
        abort(performed.error());
        return true;
      }
      count_step(*next);
      if (const auto hook = world_.on_step) {
        lock.unlock();
        hook();
        lock.lock();
      }
    }
    if (can_advance() && random_.below(4) != 0) report_done();
    return true;
  }

  void report_done() {
    Ticket ticket = completed();
    for (; !pending_.empty() && pending_.front().done; ++ticket) pending_.pop();
    complete_through(ticket);
  }

  void poll_served() {
    std::unique_lock lock(world_.mutex);
    if (world_.served.empty() || is_served()) return;
    const auto served = world_.served;
    lock.unlock();
    for (Worker* worker : served) {
      // Unlike `poll`, this declines if the worker is polling further up the stack.
      (void)worker->poll_until([calls = 0]() mutable { return calls++ > 0; }, Duration::zero());
    }
  }

  std::size_t take_arrivals() {
    std::unique_lock lock(world_.mutex);
    if (held_up()) return 0;
    const bool gone = !connected();
    if (!gone && mine_.inbox.empty()) return 0;
    if (!party_.killed()) std::swap(arrived_, mine_.inbox);
    theirs_.wake();
    lock.unlock();
    receive(arrived_.bytes());
    arrived_.consume(arrived_.size());
    if (gone) lose_peer();
    return 1;
  }

  Place place_;
  World& world_;
  PartyState& party_;
  Wire& wire_;
  End& mine_;
  End& theirs_;
  Random random_;
  net::Queue<Pending> pending_;
  net::ByteQueue messages_;  ///< The frames of the sends among `pending_`.
  net::ByteQueue arrived_;
  bool ticked_ = false;
};

}  // namespace

std::shared_ptr<net::Link> make_link(net::LinkSetup setup, std::string peer, Place place) {
  return std::make_shared<SimLink>(std::move(setup), std::move(peer), std::move(place));
}

}  // namespace rocket::sim
