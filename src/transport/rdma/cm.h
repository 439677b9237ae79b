#pragma once

#include <rdma/rdma_cma.h>

#include <cstdint>
#include <memory>
#include <optional>

#include "rocketnet/result.h"

namespace rocketnet::internal {

inline constexpr int kResolveTimeoutMs = 2000;

/// The private data of a connection request, which tells ours from others'. InfiniBand allows
/// 56 bytes here and may pad them.
struct CmHello {
  std::uint32_t mark = 0x74654e52;  // "RNet"
  std::uint32_t version = 1;        ///< Of the receive slots and credits in `queue_pair.h`.

  bool operator==(const CmHello&) const = default;
};

/// A copy of an event that has already been acknowledged, so destroying its id cannot hang.
struct CmEvent {
  rdma_cm_event_type type{};
  int status = 0;
  rdma_cm_id* id = nullptr;
  std::optional<CmHello> hello;
};

/// An rdma_cm identifier with an event channel of its own.
class CmId {
 public:
  /// Errors: kUnsupported (the host has no RDMA).
  [[nodiscard]] static Result<CmId> create();
  /// Takes over the identifier of a connection request, even on failure.
  [[nodiscard]] static Result<CmId> adopt(rdma_cm_id* id);

  [[nodiscard]] rdma_cm_id* get() const { return id_.get(); }
  [[nodiscard]] int descriptor() const { return channel_->fd; }
  /// Does not wait.
  [[nodiscard]] std::optional<CmEvent> next_event() const;

 private:
  struct Deleter {
    void operator()(rdma_event_channel* channel) const { rdma_destroy_event_channel(channel); }
    void operator()(rdma_cm_id* id) const { rdma_destroy_id(id); }
  };

  [[nodiscard]] Result<void> open_channel();

  std::unique_ptr<rdma_event_channel, Deleter> channel_;
  std::unique_ptr<rdma_cm_id, Deleter> id_;
};

/// The error for an address that no RDMA device serves.
[[nodiscard]] Error no_device_error();

}  // namespace rocketnet::internal
