#pragma once

#include <cstdint>
#include <memory>
#include <span>
#include <string>
#include <vector>

#include "format/common.h"
#include "nessie/scheme.h"

namespace nessie::internal {

/// The few calls of etcd's v3 JSON gateway that membership needs. One thread at a time may use it.
///
/// Each call blocks for `timeout` at most. It goes to the member that answered last, and also to
/// the next whenever one fails or is slow, so a write may arrive twice: give each a condition.
/// Errors: kRefused (no answer, or etcd's own error: a write may still have taken effect),
/// kDenied (TLS or etcd refused us), kProtocol (what answered is not etcd).
class Etcd {
 public:
  using LeaseId = std::int64_t;

  struct Pair {
    std::string key;
    std::string value;
    std::int64_t revision = 0;  ///< Of its last change.
  };
  /// That `key` was last changed at `revision`, or with 0 that it is absent.
  struct Unchanged {
    std::string key;
    std::int64_t revision = 0;
  };

  /// Connects on first use. Errors: kInvalidArgument.
  [[nodiscard]] static Result<Etcd> open(const ClusterOptions& options, Duration timeout);

  /// The keys that begin with `prefix`, at one linearizable instant.
  [[nodiscard]] Result<std::vector<Pair>> list(const std::string& prefix);
  /// Writes `key`, to vanish with `lease` unless that is 0. False if one of `conditions` fails.
  [[nodiscard]] Result<bool> put_if(std::span<const Unchanged> conditions, const std::string& key,
                                    const std::string& value, LeaseId lease = 0);

  [[nodiscard]] Result<LeaseId> grant(std::chrono::seconds time_to_live);
  /// False if the lease has lapsed.
  [[nodiscard]] Result<bool> keep_alive(LeaseId lease);
  [[nodiscard]] Result<void> revoke(LeaseId lease);

 private:
  struct NodeConnection;
  explicit Etcd(std::shared_ptr<NodeConnection> link) : link_(std::move(link)) {}

  std::shared_ptr<NodeConnection> link_;
};

}  // namespace nessie::internal
