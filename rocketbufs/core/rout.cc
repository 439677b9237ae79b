#include "rocketbufs/rout.h"

#include <algorithm>

#include "core/internal_access.h"
#include "core/output_buffer_table.h"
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
        own_budget(budget_bytes ? std::make_shared<internal::RingBudget>(*budget_bytes, kOwnBudget)
                                : nullptr),
        buffers(pool, output, own_budget ? own_budget : pool->budget()) {}
  Impl(const Impl&) = delete;
  Impl& operator=(const Impl&) = delete;

  ~Impl() {
    if (!linger()) {
      rocketnet::log(rocketnet::LogLevel::kWarning,
                     "an rOut was destroyed with data that no subscriber had room for");
      for (const Connection& connection : output->connections.all()) {
        sender_of(connection)->loop().dispatch([sender = sender_of(connection)] {
          sender->abandon();
        });
      }
    }
    output->callbacks.close();
    output->registry.clear_sources();
    for (const Connection& connection : output->connections.all()) remove(connection);
    pool->wait_for_loops();
  }

  Result<void> check_runtime(const Connection& connection) const {
    if (InternalAccess::handle(connection).pool == pool) return {};
    return fail(Errc::kInvalidArgument,
                "the connection is on another runtime; make the rOut with the same one");
  }

  bool remove(const Connection& connection) const {
    if (!output->connections.remove(connection)) return false;
    const auto& sender = sender_of(connection);
    sender->loop().dispatch([sender] { sender->detach(); });
    InternalAccess::handle(connection).session->has_output = false;
    return true;
  }

  /// Runs `change` on the input's loop, so that no delivery goes to both splice and application.
  template <class Change>
  Result<void> change_splice(const rIn& input, bid_t bid, const Change& change) const {
    if (auto same = check_runtime(input.connection()); !same) return same;
    const auto found = InternalAccess::inbound(input, bid);
    if (!found) return fail(found.error());
    const internal::Promise<void> changed;
    (*found)->loop().dispatch([inbound = *found, state = output, change, changed] {
      inbound->advance();
      changed.set(change(state->registry, inbound));
    });
    return changed.await(*pool, pool->options().block_timeout);
  }

  using Backlogs = std::vector<SourceRegistry::Backlog>;

  /// Waits until the backlogs are sent, removing each as it is.
  Result<void> wait_until_sent(Backlogs& backlogs, Duration timeout,
                               const std::function<bool()>& should_stop) const {
    const auto sent = [&] {
      while (!backlogs.empty() && backlogs.back().is_sent()) backlogs.pop_back();
      return backlogs.empty() || should_stop();
    };
    return pool->wait(sent, timeout, [&] { return backlogs.back().source->try_unblock_readers(); });
  }

  /// Waits for unsent data for as long as some of it moves. Returns whether all was sent.
  bool linger() const {
    Backlogs backlogs = output->registry.backlogs();
    const auto unsent = [&] {
      std::uint64_t total = 0;
      for (const auto& backlog : backlogs) total += backlog.unsent();
      return total;
    };
    const auto has_no_connections = [this] { return output->connections.empty(); };
    for (auto before = unsent();
         !wait_until_sent(backlogs, pool->options().linger, has_no_connections);) {
      const auto now = unsent();
      if (std::exchange(before, now) == now) return false;
    }
    return true;
  }

  Result<void> wait_until_consumed(Duration timeout,
                                   const std::function<bool()>& should_stop) const {
    auto token = std::make_shared<internal::FlushToken>();
    const std::weak_ptr outstanding = token;
    for (const Connection& connection : output->connections.all()) {
      const auto& sender = sender_of(connection);
      sender->loop().dispatch([sender, token] { sender->hold_until_consumed(token); });
    }
    token.reset();
    const auto try_unblock = [this] {
      return std::ranges::all_of(output->registry.outbounds(),
                                 &internal::OutboundSubscription::try_unblock);
    };
    auto waited =
        pool->wait([&] { return !outstanding.lock() || should_stop(); }, timeout, try_unblock);
    if (const auto left = outstanding.lock()) left->abandoned = true;
    return waited;
  }

  template <class Member>
  void set(Member OutputCallbacks::*member, Member callback) const {
    pool->throw_if_inherited();
    output->callbacks.set(member, std::move(callback));
  }

  const internal::ForkDetector origin;
  const std::shared_ptr<internal::LoopPool> pool;
  const std::shared_ptr<internal::RingBudget> own_budget;
  const std::shared_ptr<internal::OutputState> output = std::make_shared<internal::OutputState>();
  internal::OutputBufferTable buffers;
};

rOut::rOut(const Runtime& runtime, std::optional<std::size_t> own_budget)
    : impl_(internal::make_fork_safe<Impl>(runtime, own_budget)) {}

// Connections

Result<void> rOut::add_conn(const Connection& connection) {
  if (impl_->origin.in_child()) return internal::fail_inherited();
  if (auto same = impl_->check_runtime(connection); !same) return same;
  if (InternalAccess::handle(connection).session->has_output.exchange(true)) {
    return fail(Errc::kExists, "the connection already has an rOut; remove it from that one first");
  }
  impl_->output->connections.add(connection);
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
  return impl_->output->registry.outbound_count(bid);
}

// Buffers

Result<void> rOut::create_buffer(bid_t bid, RingSize size, const BufferOptions& options) {
  if (impl_->origin.in_child()) return internal::fail_inherited();
  return impl_->buffers.create(bid, size, options);
}

Result<void> rOut::destroy_buffer(bid_t bid) {
  if (impl_->origin.in_child()) return internal::fail_inherited();
  return impl_->buffers.destroy(bid);
}

Result<bool> rOut::destroy_buffer_if_idle(bid_t bid, Duration idle_for) {
  if (impl_->origin.in_child()) return internal::fail_inherited();
  return impl_->buffers.destroy_if_idle(bid, idle_for);
}

Result<void> rOut::set_suspended(bid_t bid, bool suspended) {
  if (impl_->origin.in_child()) return internal::fail_inherited();
  return impl_->buffers.set_suspended(bid, suspended);
}

Result<std::uint64_t> rOut::unconsumed(bid_t bid) const {
  if (impl_->origin.in_child()) return internal::fail_inherited();
  return impl_->buffers.unconsumed(bid);
}

Result<std::uint64_t> rOut::stop_keeping(bid_t bid) {
  if (impl_->origin.in_child()) return internal::fail_inherited();
  return impl_->buffers.stop_keeping(bid);
}

buf_segment rOut::get_output_segment(bid_t bid, std::size_t bytes, bool blocking) {
  if (impl_->origin.in_child())
    return internal::failed_segment(Errc::kInvalidArgument, internal::kInherited);
  return impl_->buffers.borrow(bid, bytes, blocking);
}

Result<void> rOut::deliver(const buf_segment& segment, std::size_t bytes, void* context) {
  if (impl_->origin.in_child()) return internal::fail_inherited();
  if (!segment) return fail(segment.error());
  if (impl_->buffers.return_loan(segment, bytes, context)) return {};
  return fail(Errc::kInvalidArgument,
              "only the segment last borrowed can be sent, once, and no more bytes than it has");
}

void rOut::abandon(const buf_segment& segment) {
  if (impl_->origin.in_child()) return;
  (void)impl_->buffers.return_loan(segment, std::nullopt, NO_CTX);
}

Result<void> rOut::flush(Duration timeout) {
  if (impl_->origin.in_child()) return internal::fail_inherited();
  const auto deadline = rocketnet::deadline_after(timeout);
  auto backlogs = impl_->output->registry.backlogs();
  bool suspended = false;  // This is sticky, since a wait that it cut short proves nothing.
  const auto is_suspended = [&] {
    return suspended = suspended || impl_->output->suspended_buffers > 0;
  };
  return impl_->wait_until_sent(backlogs, timeout, is_suspended)
      .and_then([&] {
        return impl_->wait_until_consumed(deadline - rocketnet::Clock::now(), is_suspended);
      })
      .and_then([&]() -> Result<void> {
        if (suspended) return fail(Errc::kLimit, internal::kBufferSuspended);
        if (auto loss = impl_->output->stats->take_loss()) return fail(*loss);
        return {};
      });
}

// Splices

Result<void> rOut::splice(rIn& input, bid_t bid, const SpliceOptions& options) {
  if (impl_->origin.in_child()) return internal::fail_inherited();
  return impl_->change_splice(
      input, bid, [=](SourceRegistry& registry, const auto& inbound) -> Result<void> {
        const auto splice = std::make_shared<internal::Splice>(inbound);
        if (options.replay) inbound->source()->replay_to_new_readers();
        if (!registry.add_source(options.as.value_or(bid), inbound->source(),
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
                              [=](SourceRegistry& registry, const auto& inbound) -> Result<void> {
                                if (registry.remove_source(as.value_or(bid), inbound->source()))
                                  return {};
                                return fail(Errc::kNotFound, "the input is not spliced to this id");
                              });
}

// Control messages

Result<void> rOut::send_control_msg(const Connection& connection, control_msg message,
                                    bool blocking) {
  return internal::send_control(*InternalAccess::handle(connection).pool,
                                sender_of(connection)->control_channel(), message.bytes(),
                                blocking);
}

Result<void> rOut::send_control_msg(control_msg message) {
  if (impl_->origin.in_child()) return internal::fail_inherited();
  Result<void> outcome;
  for (const Connection& connection : impl_->output->connections.all()) {
    auto sent = send_control_msg(connection, message);
    if (outcome && !sent && !connection.error()) outcome = std::move(sent);
  }
  return outcome;
}

// Callbacks

void rOut::set_control_msg_cb(std::function<void(Connection&, control_msg)> callback) {
  impl_->set(&OutputCallbacks::control, std::move(callback));
  for (const Connection& connection : impl_->output->connections.all())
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
  impl_->output->stats->confirm_writes = wanted;
}

void rOut::set_data_consumed_cb(std::function<void(Connection&, bid_t, std::size_t)> callback) {
  const bool wanted = callback != nullptr;
  impl_->set(&OutputCallbacks::consumed, std::move(callback));
  impl_->output->stats->follow_consumption = wanted;
}

void rOut::set_room_cb(std::function<void(bid_t)> callback) {
  impl_->output->wants_room = callback != nullptr;
  impl_->set(&OutputCallbacks::room, std::move(callback));
}

void rOut::set_stall_cb(std::function<void(Connection&, bid_t, Duration)> callback) {
  const bool wanted = callback != nullptr;
  impl_->set(&OutputCallbacks::stall, std::move(callback));
  impl_->output->stats->watch_stalls = wanted;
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
  const internal::OutputStats& stats = *impl_->output->stats;
  return {stats.deliveries,
          stats.transfers,
          stats.bytes_sent,
          stats.bytes_spliced,
          impl_->buffers.bytes_buffered(),
          stats.stalled,
          impl_->own_budget ? impl_->own_budget->used() : 0};
}

}  // namespace rocketbufs
