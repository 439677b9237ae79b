#include "rocketbufs/rout.h"

#include <algorithm>

#include "core/internal_access.h"
#include "core/producer.h"
#include "rocketnet/log.h"

namespace rocketbufs {

using internal::InternalAccess;
using internal::OutputCallbacks;
using internal::Sender;
using internal::SourceRegistry;
using rocketnet::fail;

namespace {

constexpr const char* kOwnBudget = "the rOut's own budget, which for RBMQ is queue-budget";

const std::shared_ptr<Sender>& sender_of(const Connection& connection) {
  return InternalAccess::handle(connection).session->sender;
}

}  // namespace

struct rOut::Impl {
  Impl(const Runtime& runtime, std::optional<std::size_t> budget_bytes)
      : pool(InternalAccess::pool(runtime)),
        own_budget(budget_bytes ? std::make_shared<internal::Budget>(*budget_bytes, kOwnBudget)
                                : nullptr),
        producer(pool, output, own_budget ? own_budget : pool->budget()) {}
  Impl(const Impl&) = delete;
  Impl& operator=(const Impl&) = delete;

  ~Impl() {
    if (!linger()) {
      rocketnet::log(rocketnet::LogLevel::kWarning,
                     "an rOut was destroyed with data that no subscriber had room for");
      for (const Connection& connection : output->members.all()) {
        sender_of(connection)->loop().dispatch([sender = sender_of(connection)] {
          sender->abandon();
        });
      }
    }
    output->gate.close();
    output->callbacks.clear();
    output->catalog.clear_sources();
    for (const Connection& connection : output->members.all()) remove(connection);
    pool->catch_up();
  }

  Result<void> check_runtime(const Connection& connection) const {
    if (InternalAccess::handle(connection).pool == pool) return {};
    return fail(Errc::kInvalidArgument,
                "the connection is on another runtime; make the rOut with the same one");
  }

  bool remove(const Connection& connection) const {
    if (!output->members.remove(connection)) return false;
    const auto& sender = sender_of(connection);
    sender->loop().dispatch([sender] { sender->detach(); });
    InternalAccess::handle(connection).session->has_output = false;
    return true;
  }

  /// On the input's loop, so that each delivery belongs either to the splice or to the application.
  template <class Change>
  Result<void> change_splice(const rIn& input, bid_t bid, const Change& change) const {
    if (auto same = check_runtime(input.connection()); !same) return same;
    const auto found = InternalAccess::inbound(input, bid);
    if (!found) return fail(found.error());
    const internal::Promise<void> changed;
    (*found)->loop().dispatch([inbound = *found, state = output, change, changed] {
      inbound->advance();
      changed.set(change(state->catalog, inbound));
    });
    return changed.await(*pool, pool->options().block_timeout);
  }

  using Backlogs = std::vector<SourceRegistry::Backlog>;

  /// Removes each backlog as it is sent.
  Result<void> wait_until_sent(Backlogs& backlogs, Duration timeout,
                               const std::function<bool()>& is_pointless) const {
    const auto sent = [&] {
      while (!backlogs.empty() && backlogs.back().is_sent()) backlogs.pop_back();
      return backlogs.empty() || is_pointless();
    };
    return pool->wait(sent, timeout, [&] { return backlogs.back().source->hasten_readers(); });
  }

  /// Waits for what is unsent for as long as some of it moves. Returns whether it all did.
  bool linger() const {
    Backlogs backlogs = output->catalog.backlogs();
    const auto unsent = [&] {
      std::uint64_t total = 0;
      for (const auto& backlog : backlogs) total += backlog.unsent();
      return total;
    };
    const auto is_alone = [this] { return output->members.empty(); };
    for (auto before = unsent(); !wait_until_sent(backlogs, pool->options().linger, is_alone);) {
      const auto now = unsent();
      if (std::exchange(before, now) == now) return false;
    }
    return true;
  }

  Result<void> wait_until_consumed(Duration timeout,
                                   const std::function<bool()>& is_pointless) const {
    auto token = std::make_shared<internal::FlushToken>();
    const std::weak_ptr outstanding = token;
    for (const Connection& connection : output->members.all()) {
      const auto& sender = sender_of(connection);
      sender->loop().dispatch([sender, token] { sender->hold_until_consumed(token); });
    }
    token.reset();
    const auto hasten = [this] {
      return std::ranges::all_of(output->catalog.outbounds(),
                                 &internal::OutboundSubscription::hasten);
    };
    auto waited =
        pool->wait([&] { return !outstanding.lock() || is_pointless(); }, timeout, hasten);
    if (const auto left = outstanding.lock()) left->abandoned = true;
    return waited;
  }

  template <class Member>
  void set(Member OutputCallbacks::*member, Member callback) const {
    pool->throw_if_inherited();
    output->callbacks.set(member, std::move(callback));
  }

  const internal::ForkDetector origin;
  const std::shared_ptr<internal::Pool> pool;
  const std::shared_ptr<internal::Budget> own_budget;
  const std::shared_ptr<internal::Output> output = std::make_shared<internal::Output>();
  internal::Producer producer;
};

rOut::rOut(const Runtime& runtime, std::optional<std::size_t> own_budget)
    : impl_(std::make_unique<Impl>(runtime, own_budget)) {}
rOut::rOut(rOut&&) noexcept = default;
rOut::~rOut() { internal::abandon_if_inherited(impl_); }

rOut& rOut::operator=(rOut&& other) noexcept {
  internal::abandon_if_inherited(impl_);
  impl_ = std::move(other.impl_);
  return *this;
}

// Connections

Result<void> rOut::add_conn(const Connection& connection) {
  if (impl_->origin.in_child()) return internal::fail_inherited();
  if (auto same = impl_->check_runtime(connection); !same) return same;
  if (InternalAccess::handle(connection).session->has_output.exchange(true)) {
    return fail(Errc::kExists, "the connection already has an rOut; remove it from that one first");
  }
  impl_->output->members.add(connection);
  const auto& sender = sender_of(connection);
  sender->loop().dispatch(
      [sender, output = impl_->output, connection] { sender->attach(output, connection); });
  return {};
}

Result<void> rOut::remove_conn(const Connection& connection) {
  if (impl_->origin.in_child()) return internal::fail_inherited();
  if (impl_->remove(connection)) return {};
  return fail(Errc::kNotFound, "the connection was not added, or has ended");
}

std::size_t rOut::subscriber_count(bid_t bid) const {
  if (impl_->origin.in_child()) return 0;
  return impl_->output->catalog.outbound_count(bid);
}

// Buffers

Result<void> rOut::create_buffer(bid_t bid, RingSize size, const BufferOptions& options) {
  if (impl_->origin.in_child()) return internal::fail_inherited();
  return impl_->producer.create(bid, size, options);
}

Result<void> rOut::destroy_buffer(bid_t bid) {
  if (impl_->origin.in_child()) return internal::fail_inherited();
  return impl_->producer.destroy(bid);
}

Result<bool> rOut::destroy_buffer_if_idle(bid_t bid, Duration idle_for) {
  if (impl_->origin.in_child()) return internal::fail_inherited();
  return impl_->producer.destroy_if_idle(bid, idle_for);
}

Result<void> rOut::set_suspended(bid_t bid, bool suspended) {
  if (impl_->origin.in_child()) return internal::fail_inherited();
  return impl_->producer.set_suspended(bid, suspended);
}

Result<std::uint64_t> rOut::unconsumed(bid_t bid) const {
  if (impl_->origin.in_child()) return internal::fail_inherited();
  return impl_->producer.unconsumed(bid);
}

Result<std::uint64_t> rOut::stop_keeping(bid_t bid) {
  if (impl_->origin.in_child()) return internal::fail_inherited();
  return impl_->producer.stop_keeping(bid);
}

buf_segment rOut::get_output_segment(bid_t bid, std::size_t bytes, bool blocking) {
  if (impl_->origin.in_child())
    return internal::failed_segment(Errc::kInvalidArgument, internal::kInherited);
  return impl_->producer.borrow(bid, bytes, blocking);
}

Result<void> rOut::deliver(const buf_segment& segment, std::size_t bytes, void* context) {
  if (impl_->origin.in_child()) return internal::fail_inherited();
  if (!segment) return fail(segment.error());
  if (impl_->producer.give_back(segment, bytes, context)) return {};
  return fail(Errc::kInvalidArgument,
              "only the segment last borrowed can be sent, once, and no more bytes than it has");
}

void rOut::abandon(const buf_segment& segment) {
  if (impl_->origin.in_child()) return;
  (void)impl_->producer.give_back(segment, std::nullopt, NO_CTX);
}

Result<void> rOut::flush(Duration timeout) {
  if (impl_->origin.in_child()) return internal::fail_inherited();
  const auto deadline = rocketnet::deadline_after(timeout);
  auto backlogs = impl_->output->catalog.backlogs();
  bool suspended = false;  // It stays so, since a wait that it has cut short proves nothing.
  const auto is_suspended = [&] {
    return suspended = suspended || impl_->output->suspended_buffers > 0;
  };
  return impl_->wait_until_sent(backlogs, timeout, is_suspended)
      .and_then([&] {
        return impl_->wait_until_consumed(deadline - rocketnet::Clock::now(), is_suspended);
      })
      .and_then([&]() -> Result<void> {
        if (suspended) return fail(Errc::kLimit, internal::kBufferSuspended);
        if (auto loss = impl_->output->ledger->take_loss()) return fail(*loss);
        return {};
      });
}

// Splices

Result<void> rOut::splice(rIn& input, bid_t bid, const SpliceOptions& options) {
  if (impl_->origin.in_child()) return internal::fail_inherited();
  return impl_->change_splice(
      input, bid, [=](SourceRegistry& catalog, const auto& inbound) -> Result<void> {
        const auto splice = std::make_shared<internal::Splice>(inbound);
        if (options.replay) inbound->source()->replay_to_new_readers();
        if (!catalog.add_source(options.as.value_or(bid), inbound->source(),
                                options.keep_for_first_subscriber, splice)) {
          return fail(Errc::kExists, "the input is already spliced to this id");
        }
        splice->start();
        return {};
      });
}

Result<void> rOut::unsplice(rIn& input, bid_t bid, std::optional<bid_t> as) {
  if (impl_->origin.in_child()) return internal::fail_inherited();
  return impl_->change_splice(input, bid,
                              [=](SourceRegistry& catalog, const auto& inbound) -> Result<void> {
                                if (catalog.remove_source(as.value_or(bid), inbound->source()))
                                  return {};
                                return fail(Errc::kNotFound, "the input is not spliced to this id");
                              });
}

// Control messages

Result<void> rOut::send_control_msg(const Connection& connection, control_msg message,
                                    bool blocking) {
  return internal::send_control(*InternalAccess::handle(connection).pool,
                                sender_of(connection)->mailbox(), message.bytes(), blocking);
}

Result<void> rOut::send_control_msg(control_msg message) {
  if (impl_->origin.in_child()) return internal::fail_inherited();
  Result<void> outcome;
  for (const Connection& connection : impl_->output->members.all()) {
    auto sent = send_control_msg(connection, message);
    if (outcome && !sent && !connection.error()) outcome = std::move(sent);
  }
  return outcome;
}

// Callbacks

void rOut::set_control_msg_cb(std::function<void(Connection&, control_msg)> callback) {
  impl_->set(&OutputCallbacks::control, std::move(callback));
  for (const Connection& connection : impl_->output->members.all())
    sender_of(connection)->schedule();
}

void rOut::set_control_msg_cb(std::function<void(control_msg)> callback) {
  if (!callback) return set_control_msg_cb(std::function<void(Connection&, control_msg)>());
  set_control_msg_cb(
      [callback = std::move(callback)](Connection&, control_msg message) { callback(message); });
}

void rOut::set_data_delivered_cb(std::function<void(void*)> callback) {
  const bool wanted = callback != nullptr;
  impl_->set(&OutputCallbacks::delivered, std::move(callback));
  impl_->output->ledger->confirm_writes = wanted;
}

void rOut::set_data_consumed_cb(std::function<void(Connection&, bid_t, std::size_t)> callback) {
  const bool wanted = callback != nullptr;
  impl_->set(&OutputCallbacks::consumed, std::move(callback));
  impl_->output->ledger->follow_consumption = wanted;
}

void rOut::set_room_cb(std::function<void(bid_t)> callback) {
  impl_->output->wants_room = callback != nullptr;
  impl_->set(&OutputCallbacks::room, std::move(callback));
}

void rOut::set_stall_cb(std::function<void(Connection&, bid_t, Duration)> callback) {
  const bool wanted = callback != nullptr;
  impl_->set(&OutputCallbacks::stall, std::move(callback));
  impl_->output->ledger->watch_stalls = wanted;
}

void rOut::set_unconsumed_cb(std::function<void(Connection&, bid_t, std::uint64_t)> callback) {
  impl_->set(&OutputCallbacks::unconsumed, std::move(callback));
}

void rOut::set_subscription_cb(std::function<void(Connection&, bid_t, bool)> callback) {
  impl_->set(&OutputCallbacks::subscription, std::move(callback));
}

void rOut::set_peer_lost_cb(std::function<void(Connection&, const Error&)> callback) {
  impl_->set(&OutputCallbacks::lost, std::move(callback));
}

rOut::Counters rOut::counters() const {
  if (impl_->origin.in_child()) return {};
  const internal::OutputStats& ledger = *impl_->output->ledger;
  return {ledger.deliveries,
          ledger.transfers,
          ledger.bytes_sent,
          ledger.bytes_spliced,
          impl_->producer.bytes_buffered(),
          ledger.stalled,
          impl_->own_budget ? impl_->own_budget->used() : 0};
}

}  // namespace rocketbufs
