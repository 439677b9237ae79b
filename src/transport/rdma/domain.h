#pragma once

#include <memory>
#include <mutex>
#include <string>
#include <vector>

#include "rocketnet/options.h"
#include "security/keyring.h"
#include "transport/rdma/device.h"
#include "transport/rdma/registration.h"

namespace rocketnet::internal {

/// The value of the word that shows a card's byte order for atomics. No two bytes are alike.
inline constexpr std::uint64_t kProbeValue = 0x0102030405060708;

/// Says which connections share a protection domain, on any card.
struct DomainName {
  enum class Kind {
    /// Peers that prove the same root, or servers that we call. It keeps what a listener has
    /// pinned, and a worker keeps its buffers.
    kLasting,
    /// The holders of one credential, or one connection. Nothing in it outlasts its connections:
    /// a holder who has been revoked can still get a queue pair there, until the handshake.
    kPassing,
    /// Every srdma:// connection. No memory in it is open to peers.
    kClosed,
  };

  /// For a new rdma:// connection, whose caller has proved the key of `caller` to us. We pass no
  /// `caller` for our own calls.
  [[nodiscard]] static DomainName of(const NetworkOptions& network, const KeyId& caller = {});

  Kind kind = Kind::kClosed;
  std::string text{};
};

/// A protection domain. A card honours a key only on the queue pairs of the domain in which the
/// memory was registered, whatever their access flags say. Thread-safe.
class Domain : public std::enable_shared_from_this<Domain> {
 public:
  /// The one of that name on `device`, which is made if nobody holds it. Slow.
  [[nodiscard]] static Result<std::shared_ptr<Domain>> open(const Device& device,
                                                            const DomainName& name);

  Domain(const Device& device, std::shared_ptr<ibv_pd> handle, DomainName::Kind kind)
      : device_(device), handle_(std::move(handle)), kind_(kind) {}
  Domain(const Domain&) = delete;
  Domain& operator=(const Domain&) = delete;
  /// Leaves the slow part to a setup thread.
  ~Domain();

  [[nodiscard]] const Device& device() const { return device_; }
  /// Each registration shares it, since it must be freed after them.
  [[nodiscard]] const std::shared_ptr<ibv_pd>& handle() const { return handle_; }
  [[nodiscard]] DomainName::Kind kind() const { return kind_; }
  /// The key of a word at address 0 that holds `kProbeValue`, which peers read or add 0 to.
  [[nodiscard]] std::uint32_t probe_key() const { return probe_ ? probe_->mr->rkey : 0; }

  /// When this domain ends, `memory` will forget the state that it keeps under `handle`.
  void remember(Memory& memory);

 private:
  [[nodiscard]] Result<void> register_probe();

  const Device& device_;
  std::shared_ptr<ibv_pd> handle_;
  const DomainName::Kind kind_;
  SharedRegistration probe_;
  ForkDetector fork_;
  std::mutex mutex_;
  std::vector<std::weak_ptr<Memory>> regions_;
};

}  // namespace rocketnet::internal
