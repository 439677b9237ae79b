#pragma once

#include <rdma/rdma_cma.h>

#include <memory>
#include <optional>
#include <string>

#include "rocketnet/address.h"
#include "rocketnet/result.h"

namespace rocketnet::internal {

/// A copy of an event that has already been acknowledged, so destroying its id cannot hang.
struct CmEvent {
  rdma_cm_event_type type{};
  int status = 0;
  rdma_cm_id* id = nullptr;
  std::string private_data;
};

/// An identifier of the RDMA connection manager, with an event channel of its own.
class CmId {
 public:
  /// Errors: kUnsupported (the host has no RDMA).
  [[nodiscard]] static Result<CmId> create();
  /// Takes over the identifier of a connection request, even on failure.
  [[nodiscard]] static Result<CmId> adopt(rdma_cm_id* id);
  /// One that listens on a numeric `endpoint`. Errors: kUnsupported, kExists, kInvalidArgument.
  [[nodiscard]] static Result<CmId> listen(const Endpoint& endpoint);

  [[nodiscard]] rdma_cm_id* get() const { return id_.get(); }
  [[nodiscard]] int descriptor() const { return channel_->fd; }
  [[nodiscard]] Endpoint local_endpoint() const;
  [[nodiscard]] Endpoint peer_endpoint() const;
  /// Empty until an address has tied it to a card.
  [[nodiscard]] std::string card_name() const;
  /// Errors: kUnsupported, if it is tied to a card that cannot carry `rdma://`.
  [[nodiscard]] Result<void> check_card() const;

  /// Does not wait.
  [[nodiscard]] std::optional<CmEvent> next_event() const;
  /// Turns away the request that made this identifier.
  void reject(const Error& why) const;

 private:
  struct Deleter {
    void operator()(rdma_event_channel* channel) const { rdma_destroy_event_channel(channel); }
    void operator()(rdma_cm_id* id) const { rdma_destroy_id(id); }
  };

  [[nodiscard]] Result<void> open_channel();

  std::unique_ptr<rdma_event_channel, Deleter> channel_;
  std::unique_ptr<rdma_cm_id, Deleter> id_;
};

/// The error for an address that no RDMA card serves.
[[nodiscard]] Error no_device_error();
/// The error for a call that has failed to bind or resolve an address, and set `errno`.
[[nodiscard]] Error address_error(const char* what);

/// The error for an event that ends an attempt to connect. Only a host that has said that nobody
/// listens gives kRefused, since callers take that for the death of the listener.
[[nodiscard]] Error connect_error(const CmEvent& event);
/// Whether the peer's host has rejected a request only because it still had an earlier connection
/// with the same queue-pair number. It drops that one, so the next request will do better.
[[nodiscard]] bool is_stale_connection(const CmEvent& event);

}  // namespace rocketnet::internal
