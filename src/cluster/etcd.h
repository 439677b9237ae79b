#pragma once

#include <memory>
#include <string>
#include <vector>

#include "cluster/coordination_store.h"
#include "cluster/etcd_transport.h"

namespace rocketnet::cluster {

/// The calls of a `CoordinationStore`, on etcd's v3 JSON gateway. One thread at a time may use it.
///
/// Each call blocks for the timeout at most. It goes to the member that answered last, and also to
/// the next whenever one fails or is slow, so a write may arrive twice: give each a condition.
/// Errors: kRefused (no answer, or etcd's own error: a write may still have taken effect),
/// kDenied (TLS or etcd refused us), kProtocol (what answered is not etcd).
class Etcd {
 public:
  /// Connects on first use. Errors: kInvalidArgument.
  [[nodiscard]] static Result<Etcd> open(const EtcdOptions& options);

  [[nodiscard]] Result<std::vector<KeyValue>> read(const KeyRange& range, std::size_t limit);
  [[nodiscard]] Result<std::vector<KeyValue>> list(const std::string& prefix) {
    return read(KeyRange::under(prefix), 0);
  }
  [[nodiscard]] Result<bool> put_if(const ConditionalPut& put);
  [[nodiscard]] Result<LeaseId> grant(std::chrono::seconds time_to_live);
  [[nodiscard]] Result<bool> keep_alive(LeaseId lease);
  [[nodiscard]] Result<void> revoke(LeaseId lease);

 private:
  explicit Etcd(std::unique_ptr<EtcdTransport> transport) : transport_(std::move(transport)) {}

  std::unique_ptr<EtcdTransport> transport_;
};

}  // namespace rocketnet::cluster
