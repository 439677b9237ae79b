#pragma once

// Raw verbs for the interposer's own tests. Every failure to set something up throws.

#include <gtest/gtest.h>
#include <infiniband/verbs.h>
#include <rdma/rdma_cma.h>

#include <array>
#include <cstdint>
#include <memory>
#include <string>

#include "cards/cards.h"
#include "support/transports.h"

namespace rocket::cards {

template <auto release>
struct Releaser {
  void operator()(auto* object) const { release(object); }
};
template <typename T, auto release>
using Handle = std::unique_ptr<T, Releaser<release>>;

using Id = Handle<rdma_cm_id, rdma_destroy_id>;
using Region = Handle<ibv_mr, ibv_dereg_mr>;

inline constexpr unsigned kRemoteAccess =
    IBV_ACCESS_REMOTE_READ | IBV_ACCESS_REMOTE_WRITE | IBV_ACCESS_REMOTE_ATOMIC;

[[nodiscard]] bool becomes_readable(int fd, int timeout_ms = 10'000);

/// Waits for the descriptor, as an event loop would, and acknowledges the event.
[[nodiscard]] ibv_async_event next_async_event(ibv_context* context);

struct Event {
  rdma_cm_event_type type;
  int status;
  rdma_cm_id* id;
  std::string private_data;
};

/// A channel that does not block.
class Channel {
 public:
  Channel();

  [[nodiscard]] rdma_event_channel* get() const { return channel_.get(); }
  [[nodiscard]] Id make_id() const;
  /// Waits for the descriptor, as an event loop would, and acknowledges the event.
  [[nodiscard]] Event next() const;
  Event expect(rdma_cm_event_type type) const;
  /// Whether no event arrives for a short while.
  [[nodiscard]] bool stays_quiet() const;

 private:
  Handle<rdma_event_channel, rdma_destroy_event_channel> channel_;
};

struct EndOptions {
  unsigned access = kRemoteAccess;
  bool shared_receives = false;
  std::uint8_t traffic_class = 0;
  ibv_pd* domain = nullptr;  ///< For the queue pair, in place of the end's own.
};

struct Target {
  std::uint64_t address = 0;
  std::uint32_t key = 0;
};

/// One end of a connection, with some registered memory.
struct End {
  End(Id identifier, const EndOptions& chosen);

  void move_to(ibv_qp_state state) const;
  [[nodiscard]] ibv_qp_state state() const;
  [[nodiscard]] rdma_conn_param parameters() const;
  [[nodiscard]] Region expose(void* start, std::size_t bytes) const;

  [[nodiscard]] Target target() const {
    return {reinterpret_cast<std::uintptr_t>(words.data()), region->rkey};
  }

  /// A signalled request between this end's first word and `target`.
  [[nodiscard]] ibv_send_wr request(ibv_wr_opcode opcode, const Target& target = {});
  [[nodiscard]] int post(ibv_send_wr request) const;
  void post_receive() const;
  [[nodiscard]] ibv_wc completion() const;
  /// Posts and waits.
  ibv_wc_status perform(const ibv_send_wr& request) const;

  EndOptions options;
  Id id;
  std::array<std::uint64_t, 32> words{};
  ibv_sge first_word{};
  Handle<ibv_pd, ibv_dealloc_pd> domain;
  Region region;
  Handle<ibv_comp_channel, ibv_destroy_comp_channel> wakeups;
  Handle<ibv_cq, ibv_destroy_cq> cq;
  Handle<ibv_srq, ibv_destroy_srq> srq;
  Handle<ibv_qp, ibv_destroy_qp> qp;
};

/// Listens on a free port of `host`.
struct Listener {
  explicit Listener(const std::string& host = test::rdma_host());

  /// Takes a request and accepts it.
  [[nodiscard]] std::unique_ptr<End> accept(const EndOptions& options = {}) const;
  [[nodiscard]] sockaddr_in address() const { return id->route.addr.src_sin; }

  Channel channel;
  Id id;
};

[[nodiscard]] sockaddr_in address_of(const std::string& host, std::uint16_t port = 0);
[[nodiscard]] Id start_resolving(const Channel& channel, sockaddr_in address);
/// Sends a request whose private data is "hello".
[[nodiscard]] std::unique_ptr<End> dial(const Channel& channel, const sockaddr_in& address);
/// Takes the reply and confirms it.
Event finish_dialling(const Channel& channel, const End& caller);

struct Connection {
  explicit Connection(const EndOptions& server_options = {},
                      const std::string& host = test::rdma_host());

  Listener listener;
  Channel channel;
  std::unique_ptr<End> caller;
  std::unique_ptr<End> server;
};

/// Starts each test with no profile, no fault and no counts.
class CardTest : public testing::TestWithParam<std::string> {
 protected:
  CardTest();
};

}  // namespace rocket::cards
