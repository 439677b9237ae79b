#include "cards/interposer/identifiers.h"

#include <algorithm>
#include <cstring>
#include <thread>

namespace rocket::cards {

void Identifiers::inject(const rdma_cm_event& event, std::chrono::milliseconds delay) {
  Clock::time_point due = Clock::now() + delay;
  for (const OwnEvent& earlier : queued_) {
    if (earlier.event.id == event.id) due = std::max(due, earlier.due);
  }
  OwnEvent& own = queued_.emplace_back(OwnEvent{.event = event, .due = due});
  if (rdma_conn_param& given = own.event.param.conn; given.private_data != nullptr) {
    std::memcpy(own.private_data.data(), given.private_data, given.private_data_len);
    given.private_data = own.private_data.data();
  }
  wake_when_due(own);
}

bool Identifiers::has_queued(const rdma_cm_id* id) const {
  return std::ranges::any_of(queued_, [&](const OwnEvent& own) { return own.event.id == id; });
}

bool Identifiers::absorb(rdma_cm_event* event) {
  rdma_cm_id* const id = event->id;
  if (wakers_.erase(id) == 0) return false;
  REAL(rdma_ack_cm_event)(event);
  REAL(rdma_destroy_id)(id);
  return true;
}

rdma_cm_event* Identifiers::take(const rdma_event_channel* channel) {
  const Clock::time_point now = Clock::now();
  const auto first = std::ranges::find_if(queued_, [&](const OwnEvent& own) {
    return own.event.id->channel == channel && own.due <= now;
  });
  if (first == queued_.end()) return nullptr;
  unacknowledged_.splice(unacknowledged_.end(), queued_, first);
  known.at(first->event.id).unannounced_by = nullptr;
  return &first->event;
}

bool Identifiers::acknowledge(const rdma_cm_event* event) {
  return unacknowledged_.remove_if([&](const OwnEvent& own) { return &own.event == event; }) > 0;
}

bool Identifiers::has_unacknowledged(const rdma_cm_id* id) const {
  // As in librdmacm, a connection request counts against its listener.
  return std::ranges::any_of(unacknowledged_, [&](const OwnEvent& own) {
    return id == (own.event.listen_id != nullptr ? own.event.listen_id : own.event.id);
  });
}

void Identifiers::follow(const rdma_cm_id* id) {
  for (const OwnEvent& own : queued_) {
    if (own.event.id == id) wake_when_due(own);
  }
}

void Identifiers::forget(rdma_cm_id* id) {
  known.erase(id);
  queued_.remove_if([&](const OwnEvent& own) { return own.event.id == id; });
  std::vector<rdma_cm_id*> requests;
  for (const auto& [request, state] : known) {
    if (state.unannounced_by == id) requests.push_back(request);
  }
  for (rdma_cm_id* const request : requests) {
    forget(request);
    REAL(rdma_destroy_id)(request);
  }
}

void Identifiers::forget(const rdma_event_channel* channel) {
  std::erase_if(wakers_, [&](rdma_cm_id* waker) {
    if (waker->channel != channel) return false;
    REAL(rdma_destroy_id)(waker);
    return true;
  });
}

void Identifiers::wake(rdma_event_channel* channel) {
  constexpr int kTimeoutMs = 1000;
  sockaddr_in wildcard{.sin_family = AF_INET};
  auto* const address = reinterpret_cast<sockaddr*>(&wildcard);
  rdma_cm_id* waker = nullptr;
  if (REAL(rdma_create_id)(channel, &waker, nullptr, RDMA_PS_UDP) != 0 ||
      REAL(rdma_resolve_addr)(waker, nullptr, address, kTimeoutMs) != 0) {
    die("cannot provoke an event of the connection manager: errno " + std::to_string(errno));
  }
  wakers_.insert(waker);
}

void Identifiers::wake_when_due(const OwnEvent& queued) {
  if (queued.due <= Clock::now()) return wake(queued.event.id->channel);
  run_in_background([this, id = queued.event.id, due = queued.due] {
    std::this_thread::sleep_until(due);
    const LockedIdentifiers lock;
    if (has_queued(id)) wake(id->channel);
  });
}

}  // namespace rocket::cards
