// How a `StreamServer` and its connections keep within their `StreamBudget`.

#include <algorithm>

#include "server/stream_connection.h"

namespace rocketnet::internal {
namespace {

constexpr Duration kStallCheckInterval = std::chrono::milliseconds(250);
/// A connection that moves fewer bytes than this between two checks counts as stalled.
constexpr std::size_t kMinProgressBytes = 16 * kKiB;

constexpr std::string_view kOutOfBuffers =
    "the port's memory for buffers ran out while it held much of it and did not keep up; raise "
    "--max-buffered if it was only slow";

}  // namespace

// One connection

void StreamConnection::update_charges() {
  // A closed connection's input lasts only until the next flush, or the end of its open requests.
  const bool closed = phase_ == Phase::kClosed;
  input_charge_.resize(closed ? 0 : input_.capacity() + protocol_bytes());
  output_charge_.resize(
      closed ? 0 : output_.private_bytes() + socket_->allocated_bytes() + reserved_bytes_);
  long_replies_ |= output_charge_.exceeds_allowance();
  if (socket_full_) output_.count_shared();
  if (closed && budget().overdraft == id_) server_.end_overdraft();
}

void StreamConnection::reserve_output(std::size_t bytes) {
  if (std::exchange(reserved_bytes_, bytes) != bytes) update_charges();
}

void StreamConnection::release_memory() {
  const bool overdrawn = budget().overdraft == id_;
  if (awaits_request() &&
      (overdrawn || (input_charge_.exceeds_allowance() && budget().input_is_short()))) {
    trim_protocol();
    // A buffer that is still filling would only have to grow again.
    if (std::exchange(ran_request_, false)) {
      input_.shrink();
      if (overdrawn) server_.end_overdraft();
    }
  }
  if (output_charge_.exceeds_allowance() && budget().output_is_short()) return trim_output();
  update_charges();
}

void StreamConnection::trim_output() {
  output_.trim();
  if (socket_) socket_->trim();
  update_charges();
}

std::span<char> StreamConnection::room_to_receive() {
  const std::size_t spare = budget().awaiting_input.empty() ? budget().input.left() : 0;
  const std::size_t max_capacity =
      budget().overdraft == id_
          ? SIZE_MAX
          : std::max(input_.capacity(), StreamBudget::kAllowanceBytes) + spare;
  const std::span<char> room = input_.room(expected_request_bytes(), max_capacity);
  if (!room.empty()) return room;
  if (input_.capacity() < max_capacity) {
    drop("there is no memory for its request");
  } else {
    awaits_input_budget_ = true;
    budget().awaiting_input.push_back(id_);
    server_.start_stall_checks();
  }
  return {};
}

bool StreamConnection::wait_for_output(bool reply_is_short) {
  if (reply_is_short && !output_charge_.exceeds_allowance() && !input_charge_.exceeds_allowance()) {
    return false;
  }
  if (!std::exchange(awaits_output_budget_, true)) {
    budget().awaiting_output.at(long_replies_).push_back(id_);
  }
  server_.start_stall_checks();
  return true;
}

void StreamConnection::note_progress() {
  const bool moved = std::exchange(moved_bytes_, 0) >= kMinProgressBytes;
  // It is not the client's fault if we have nothing for it, and are not reading it.
  const bool awaits_client = socket_full_ || (awaits_request() && !awaits_input_budget_);
  stalled_for_ = moved || !awaits_client ? Duration() : stalled_for_ + kStallCheckInterval;
}

// The server

void StreamServer::start_stall_checks() {
  if (stall_check_.running()) return;
  for (const auto& [id, connection] : connections_) {
    connection->moved_bytes_ = 0;
    connection->stalled_for_ = {};
  }
  stall_check_.start(kStallCheckInterval);
}

void StreamServer::wake_waiters() {
  auto& readers = budget_.awaiting_input;
  while (!readers.empty()) {
    claims_overdraft_ = true;
    const bool may_overdraw = budget_.overdraft == 0 && listener_->claim_overdraft(*this);
    if (!may_overdraw && budget_.input_is_short()) break;
    StreamConnection* const reader = find(readers.front());
    readers.pop_front();
    if (reader == nullptr) continue;
    if (may_overdraw) budget_.overdraft = reader->id();
    reader->awaits_input_budget_ = reader->ran_request_ = false;
    reader->stalled_for_ = {};
    reader->schedule_flush();
  }
  if (claims_overdraft_ && budget_.overdraft == 0 && readers.empty()) end_overdraft();
  for (const bool long_replies : {false, true}) {
    auto& writers = budget_.awaiting_output.at(long_replies);
    for (; !writers.empty() && !budget_.output_is_full(long_replies); writers.pop_front()) {
      if (StreamConnection* const writer = find(writers.front())) {
        writer->awaits_output_budget_ = false;
        writer->schedule_flush();
      }
    }
  }
}

void StreamServer::review_budget() {
  wake_waiters();
  if (budget_.overdraft != 0 && listener_->overdraft_is_contended()) start_stall_checks();
}

void StreamServer::end_overdraft() {
  budget_.overdraft = 0;
  claims_overdraft_ = false;
  listener_->release_overdraft(*this);
}

// Holding memory is no fault until another connection is waiting for it.
void StreamServer::close_stalled() {
  const bool others_wait = budget_.overdraft != 0 && listener_->overdraft_is_contended();
  for (const auto& [id, connection] : connections_) {
    connection->note_progress();
    const bool holds_input =
        connection->input_charge_.exceeds_allowance() && connection->unread_bytes() > 0;
    const bool in_the_way = id == budget_.overdraft
                                ? others_wait || !budget_.awaiting_input.empty()
                                : holds_input && !budget_.awaiting_input.empty();
    if (in_the_way && connection->stalled_for_ >= options_.network.stall_after) {
      connection->drop(kOutOfBuffers);
    }
  }
  shed_output(true);
  wake_waiters();
  if (others_wait || !budget_.awaiting_input.empty() || !budget_.awaiting_output[0].empty() ||
      !budget_.awaiting_output[1].empty()) {
    stall_check_.start(kStallCheckInterval);
  }
}

void StreamServer::shed_output(bool only_stalled) {
  if (budget_.output_held() <= budget_.room_for_long_replies()) return;
  std::vector<StreamConnection*> behind;
  for (const auto& [id, connection] : connections_) {
    connection->trim_output();
    if (connection->socket_full_ && connection->unsent_bytes() > 0 &&
        (!only_stalled || connection->stalled_for_ > Duration::zero())) {
      behind.push_back(connection.get());
    }
  }
  std::ranges::sort(behind, std::greater(), &StreamConnection::unsent_bytes);
  // Going well below the limit keeps this from running again at once.
  for (StreamConnection* const connection : behind) {
    if (!budget_.output_is_short()) break;
    connection->drop(kOutOfBuffers);
  }
}

}  // namespace rocketnet::internal
