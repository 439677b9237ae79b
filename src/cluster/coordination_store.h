#pragma once

#include <chrono>
#include <cstdint>
#include <string>
#include <utility>
#include <vector>

#include "async/task.h"
#include "rocketnet/result.h"

namespace rocketnet::cluster {

using internal::Task;
using LeaseId = std::int64_t;

struct KeyValue {
  std::string key;
  std::string value;
  std::int64_t revision = 0;  ///< Of its last change.
};

/// The keys from `begin`, up to but without `end`.
struct KeyRange {
  std::string begin;
  std::string end;

  /// `prefix` is not empty, and does not end in the byte 0xff.
  [[nodiscard]] static KeyRange under(const std::string& prefix) {
    KeyRange range{prefix, prefix};
    ++range.end.back();
    return range;
  }
};

/// A write that takes effect only if some keys have not changed.
struct ConditionalPut {
  /// Holds if `key` was last changed at `revision`, or with 0 if it is absent.
  struct Unchanged {
    std::string key;
    std::int64_t revision = 0;
  };

  std::string key;
  std::string value;
  std::vector<Unchanged> conditions{};
  LeaseId lease = 0;  ///< The key is deleted when this ends, unless it is 0.
  // These take effect in the same step. They have no lease, and no key is named twice.
  std::vector<std::pair<std::string, std::string>> also_put{};
  std::vector<KeyRange> also_erase{};
};

/// A client of a linearizable key-value store with leases, such as etcd.
///
/// It belongs to one worker, and takes one call at a time. Each call ends in a later poll of that
/// worker, within a time limit of the store's own. A write may arrive twice, or after it has
/// failed. Errors: kRefused (no answer, or the store's own error), kDenied, kProtocol.
class CoordinationStore {
 public:
  virtual ~CoordinationStore() = default;

  /// The first `limit` keys of `range`, or with 0 all of them, in order, at one instant.
  virtual Task<Result<std::vector<KeyValue>>> read(KeyRange range, std::size_t limit) = 0;
  /// All the keys that begin with `prefix`.
  Task<Result<std::vector<KeyValue>>> list(const std::string& prefix) {
    return read(KeyRange::under(prefix), 0);
  }
  /// False if a condition fails.
  virtual Task<Result<bool>> put_if(ConditionalPut put) = 0;

  virtual Task<Result<LeaseId>> grant(std::chrono::seconds time_to_live) = 0;
  /// False if the lease has expired.
  virtual Task<Result<bool>> keep_alive(LeaseId lease) = 0;

  /// Abandons the open call and tries to revoke `lease`, unless that is 0. It may block for the
  /// time limit of two calls. Only destruction may follow.
  virtual void close(LeaseId lease) = 0;
};

}  // namespace rocketnet::cluster
