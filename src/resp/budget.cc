// How a port and its connections keep within their `Budget`.

#include <algorithm>

#include "resp/peer.h"

namespace rocketnet::resp {
namespace {

/// A connection that moves fewer bytes than this between two checks counts as stalled.
constexpr Duration kCheckEvery = std::chrono::milliseconds(250);
constexpr std::size_t kProgressBytes = 16 * kKiB;

constexpr std::string_view kOutOfBuffers =
    "the port's memory for buffers ran out while it held much of it and did not keep up; raise "
    "--max-buffered if it was only slow";

std::size_t beyond_allowance(std::size_t bytes) {
  return bytes - std::min(bytes, Budget::kAllowanceBytes);
}

}  // namespace

// One connection

void Peer::account() {
  Budget& budget = hub_.budget();
  // A closed connection's input lasts only until the end of the turn, or of its open commands.
  const bool gone = phase_ == Phase::kClosed;
  const std::size_t input =
      gone ? 0
           : beyond_allowance(input_.capacity() + parser_.allocated_bytes() +
                              (batch_ ? batch_->encoded.allocated_bytes() : 0));
  const std::size_t output =
      gone ? 0 : beyond_allowance(output_.private_bytes() + stream_->allocated_bytes());
  budget.input += input - std::exchange(input_charge_, input);
  budget.output += output - std::exchange(output_charge_, output);
  long_replies_ |= output > 0;
  if (socket_full_) output_.count_shared();
  if (gone && budget.overdraft == id_) budget.overdraft = 0;
}

void Peer::give_back_memory() {
  Budget& budget = hub_.budget();
  const bool overdrawn = budget.overdraft == id_;
  if (hungry_ && open_ == 0 && (overdrawn || (input_charge_ > 0 && budget.input_is_short()))) {
    parser_.trim();
    // A buffer that is still filling would only have to grow again.
    if (std::exchange(ran_command_, false)) {
      input_.shrink();
      if (overdrawn) budget.overdraft = 0;
    }
  }
  if (output_charge_ > 0 && budget.output_is_short()) return trim_output();
  account();
}

void Peer::trim_output() {
  output_.trim();
  if (stream_) stream_->trim();
  account();
}

std::span<char> Peer::room_to_receive() {
  Budget& budget = hub_.budget();
  const std::size_t spare = budget.awaiting_input.empty() ? budget.spare_input() : 0;
  const std::size_t most = budget.overdraft == id_
                               ? SIZE_MAX
                               : std::max(input_.capacity(), Budget::kAllowanceBytes) + spare;
  const std::span<char> room = input_.room(parser_.expected_bytes(), most);
  if (!room.empty()) return room;
  if (input_.capacity() < most) {
    drop("there is no memory for its command");
  } else {
    awaits_input_ = true;
    budget.awaiting_input.push_back(id_);
    hub_.watch_budget();
  }
  return {};
}

bool Peer::waits_for_output(const Entry* command) {
  Budget& budget = hub_.budget();
  // Apart from CLIENT LIST, the server's own commands have short replies. PING is answered even
  // now.
  const bool harmless =
      command == nullptr || (command->run != nullptr && command->spec.name != "client");
  if (harmless && output_charge_ == 0 && input_charge_ == 0) return false;
  if (!std::exchange(awaits_output_, true)) budget.awaiting_output.at(long_replies_).push_back(id_);
  hub_.watch_budget();
  return true;
}

void Peer::grant_input() {
  awaits_input_ = ran_command_ = false;
  stalled_for_ = {};
  enlist();
}

void Peer::grant_output() {
  awaits_output_ = false;
  enlist();
}

void Peer::note_progress() {
  const bool moved = std::exchange(moved_bytes_, 0) >= kProgressBytes;
  // It is not the client's fault if we have nothing for it, and are not reading it.
  const bool its_move = socket_full_ || (hungry_ && open_ == 0 && !awaits_input_);
  stalled_for_ = moved || !its_move ? Duration() : stalled_for_ + kCheckEvery;
}

// The port

void Hub::watch_budget() {
  if (stall_check_.running()) return;
  for (const auto& [id, peer] : peers_) peer->forget_progress();
  stall_check_.start(kCheckEvery);
}

void Hub::wake_waiters() {
  auto& readers = budget_.awaiting_input;
  while (!readers.empty() && (budget_.overdraft == 0 || !budget_.input_is_short())) {
    Peer* const peer = find(readers.front());
    readers.pop_front();
    if (peer == nullptr) continue;
    if (budget_.overdraft == 0) budget_.overdraft = peer->id();
    peer->grant_input();
  }
  for (const bool long_replies : {false, true}) {
    auto& writers = budget_.awaiting_output.at(long_replies);
    for (; !writers.empty() && !budget_.output_is_full(long_replies); writers.pop_front()) {
      if (Peer* const peer = find(writers.front())) peer->grant_output();
    }
  }
}

/// Holding memory is no fault until someone else is waiting for it.
void Hub::close_stalled() {
  for (const auto& [id, peer] : peers_) {
    peer->note_progress();
    const bool holds_input = id == budget_.overdraft || peer->holds_much_input();
    if (!budget_.awaiting_input.empty() && holds_input &&
        peer->stalled_for() >= options_.network.stall_after) {
      peer->drop(kOutOfBuffers);
    }
  }
  shed_output(true);
  wake_waiters();
  if (!budget_.awaiting_input.empty() || !budget_.awaiting_output[0].empty() ||
      !budget_.awaiting_output[1].empty()) {
    stall_check_.start(kCheckEvery);
  }
}

void Hub::shed_output(bool only_stalled) {
  if (budget_.output_held() <= budget_.room_for_long_replies()) return;
  std::vector<Peer*> behind;
  for (const auto& [id, peer] : peers_) {
    peer->trim_output();
    if (peer->is_behind() && (!only_stalled || peer->stalled_for() > Duration::zero())) {
      behind.push_back(peer.get());
    }
  }
  std::ranges::sort(behind, std::greater(), &Peer::unsent_bytes);
  // Going well below the limit keeps this from running again at once.
  for (Peer* const peer : behind) {
    if (budget_.output_held() <= budget_.half / 2) break;
    peer->drop(kOutOfBuffers);
  }
}

}  // namespace rocketnet::resp
