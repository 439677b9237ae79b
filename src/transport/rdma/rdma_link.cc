#include "transport/rdma/rdma_link.h"

#include <algorithm>

#include "base/random.h"

namespace rocketnet::internal {

RdmaLink::RdmaLink(LinkSetup setup, std::string peer)
    : Link(std::move(setup), std::move(peer)),
      // Another connection's key is then refused, and not taken for one of ours.
      first_key_(static_cast<std::uint32_t>(entropy() >> 33) + 2 * kMaxExposedRegions) {}

std::weak_ptr<RdmaLink> RdmaLink::weak() {
  return std::static_pointer_cast<RdmaLink>(shared_from_this());
}

void RdmaLink::on_trusted() {
  if (dialer_) return;
  opening_access_ = true;
  main_path().allow_remote_access([this] {
    opening_access_ = false;
    offer_paths();
    mark_dirty();
  });
}

// Sending

void RdmaLink::enqueue(std::span<const Op> batch, Ticket first) {
  for (const Op& op : batch) engine_.add(op, first++);
}

void RdmaLink::enqueue_control(Bytes head, Bytes tail) {
  engine_.add_frame(FrameType::kControl, head, tail);
}

void RdmaLink::transmit() {
  if (ending_ || opening_access_) return;
  const Result<void> posted = engine_.post();
  complete_through(engine_.completed());
  for (const PathSlot& slot : slots_) {
    if (!slot.path || !slot.path->was_ready()) continue;
    RdmaSendQueue& sends = slot.path->sends();
    for (std::uint32_t count = sends.take_doorbells(); count > 0; --count) count_doorbell();
    if (sends.failure()) slot.path->mark_failed(*sends.failure());
  }
  if (!posted) end_after_stopping(posted.error());
}

void RdmaLink::transmit_last() {
  if (ending_) return;
  Path& path = main_path();
  opening_access_ = false;
  path.sends().release_reserve();
  transmit();
  path.await_sends(stalled());
}

// Completions

bool RdmaLink::needs_serving(Path& path) const {
  if (path.stopping()) return false;
  return path.failure() || (path.was_ready() && path.receives().has_arrival() && !paused());
}

std::size_t RdmaLink::poll() {
  if (dialer_ && dialer_->has_failure()) {
    if (const auto goes_on = dialer_->handle_failure(); !goes_on) lose(goes_on.error());
    return 1;
  }
  std::size_t served = 0;
  for (const PathSlot& slot : slots_) {
    if (const auto path = slot.path; path && needs_serving(*path)) {
      serve(*path);
      ++served;
    }
  }
  return served;
}

bool RdmaLink::arm() {
  return !(dialer_ && dialer_->has_failure()) &&
         std::ranges::none_of(slots_, [this](const PathSlot& slot) {
           return slot.path && needs_serving(*slot.path);
         });
}

void RdmaLink::serve(Path& path) {
  if (path.stopping()) return;
  if (path.failure()) path.collect();  // The peer's last frames, and perhaps its goodbye.
  take_completions(path);
  if (path.stopping()) return;
  if (path.failure()) return on_path_failure(path);
  if (!path.was_ready()) return;
  if (const auto posted = path.receives().post(); !posted) path.mark_failed(posted.error());
}

void RdmaLink::take_completions(Path& path) {
  if (ended() || !path.was_ready()) return;
  complete_through(path.sends().retire());
  mark_dirty();
  // What a failed path holds is bounded, and has to be counted before the connection can go on.
  while (path.receives().has_arrival() && !ended() && !peer_said_goodbye_ &&
         (!paused() || !path.works())) {
    Bytes data;
    const ReceiveQueue::Arrival arrival = path.receives().take(data);
    if (arrival.is_write) {
      deliver_write(arrival.imm, std::size_t{std::exchange(write_prefix_, 0)} + arrival.bytes);
    } else {
      on_send(path, data);
    }
  }
}

void RdmaLink::on_send(Path& path, Bytes data) {
  SendHeader header;
  bool valid = take_into(data, header) && path.sends().add_credits(header.credits);
  if (header.wants_credits != 0) path.receives().note_demand();
  if (valid && header.kind == SendHeader::Kind::kFrames) {
    receive(data);
  } else if (header.kind == SendHeader::Kind::kWritePrefix) {
    write_prefix_ = header.value;
  } else {
    valid = valid && header.kind == SendHeader::Kind::kPathFailed && trusted() &&
            header.path != path.number() && on_failure_report(header.path, header.value);
  }
  if (!valid) reject_frame();
}

bool RdmaLink::on_frame(const FrameHeader& header, Bytes body) {
  bool valid = false;
  if (header.type == FrameType::kGrant) {
    const auto grant = take<GrantBody>(body);
    valid = grant && trusted() && engine_.keys().add(*grant);
  } else if (header.type == FrameType::kRevoke) {
    const auto key = take<std::uint32_t>(body);
    valid = key && trusted();
    if (valid) engine_.keys().remove(*key);
  } else if (header.type == FrameType::kPathOffer) {
    const auto offer = take<PathOfferBody>(body);
    valid = offer && trusted() && take_offer(*offer, text_of(body));
  }
  return valid || reject_frame();
}

void RdmaLink::on_tick() {
  if (ending_) return;
  for (const PathSlot& slot : slots_) {
    if (slot.path && slot.path->works()) slot.path->receives().tick();
  }
  waited_for_grant_ = engine_.waits_for_grant() ? waited_for_grant_ + kTick : Duration();
  if (waited_for_grant_ > network().hello_timeout + kTick) {
    return abort(Error(Errc::kRemoteAccess, "an operation's key is unknown to the peer"));
  }
  if (!idle()) return;
  engine_.trim();
  if (stalled()) main_path().probe_liveness();
}

// Closing

void RdmaLink::on_goodbye(const Error& why) {
  if (std::exchange(peer_said_goodbye_, true)) return;
  end_after_stopping(why);
  ending_ = why;
}

void RdmaLink::end_after_stopping(const Error& why) {
  if (ending_ || ended()) return;
  ending_ = why;
  const auto finish = [this] {
    for (const PathSlot& slot : slots_) {
      const auto path = slot.path;
      if (!path) continue;
      take_completions(*path);
      const auto& failure = path->failure();
      if (failure && failure->cause == Path::Cause::kMistake) ending_ = failure->why;
    }
    all_stopped_ = true;
    lose(ending_.value());
  };
  const auto stopping = std::make_shared<std::size_t>(0);
  for (PathSlot& slot : slots_) {
    slot.offer.reset();
    if (!slot.path) continue;
    ++*stopping;
    slot.path->stop([stopping, finish] {
      if (--*stopping == 0) finish();
    });
  }
}

/// The caller may free posted memory next, or count on the peer's writes having ceased. Only then
/// is it worth waiting for the card.
void RdmaLink::shut() {
  const bool has_exposed = next_key_ != first_key_;
  for (PathSlot& slot : slots_) {
    slot.offer.reset();
    if (!slot.path) continue;
    Path& path = *slot.path;
    path.close(!all_stopped_ && path.was_ready() && (has_exposed || path.sends().load() > 0));
  }
  if (dialer_) dialer_->finish(nullptr);
  engine_ = {};
  release_exposures();
}

}  // namespace rocketnet::internal
