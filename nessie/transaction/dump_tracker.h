#pragma once

#include <map>
#include <string>
#include <unordered_set>

#include "transaction/part.h"

namespace nessie::internal {

/// The dumps that are under way at one shard, by caller: which keys transactions have written
/// meanwhile, and whether new ones must wait.
class DumpTracker {
 public:
  [[nodiscard]] Result<void> begin(const RpcChannel& caller);
  /// Notes a request of the dump, which extends its pause or with `pause` starts one.
  /// Returns whether it is paused. Errors: kTimeout (the pause ran out), kLimit, kNotFound.
  [[nodiscard]] Result<bool> renew(const RpcChannel& caller, Time now, bool pause);
  /// Takes some of its keys, as a list. `renew` must just have succeeded.
  [[nodiscard]] std::string collect(const RpcChannel& caller);
  void end(const RpcChannel& caller) { dumps_.erase(&caller); }

  /// Call it once the part's writes can be read.
  void note_committed(const Part& part);
  [[nodiscard]] bool paused(Time now) const;

 private:
  struct Dump {
    std::unordered_set<std::string> keys;
    std::size_t bytes = 0;
    std::optional<Time> paused_until;
    bool overflowed = false;
  };

  std::map<const RpcChannel*, Dump> dumps_;
};

}  // namespace nessie::internal
