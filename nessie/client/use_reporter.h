#pragma once

#include <cstdint>
#include <vector>

#include "protocol/usage.h"

namespace nessie::internal {

/// Sends a node the `UsedNotice`s of one connection, and never waits for it. Only a few may be
/// unacknowledged, so that they cannot fill the way to a stopped node and hold up what follows
/// them. What happens meanwhile goes unreported, which samples the keys of a busy client.
class UseReporter {
 public:
  /// `channel` must outlive it.
  explicit UseReporter(RpcChannel& channel) : channel_(channel) {}

  /// Until this is called, keys are ignored.
  void report_keys() { hashes_.resize(UsedNotice::kMaxHashes); }

  void note_key(std::uint64_t hash) {
    if (hashes_.empty()) return;
    if (count_ < hashes_.size()) hashes_[count_++] = hash;
    if (count_ == hashes_.size() && unacknowledged_ < kMaxUnacknowledged) send();
  }
  /// Reports free blocks that were leased, unless they end in the same chunk as the last did.
  void note_blocks(std::uint32_t first, std::uint32_t end, std::uint32_t chunk_blocks);

  /// Sends what has gathered, if it may.
  void send();
  /// The same, at intervals.
  void tick(Time now);
  void on_acknowledged() { unacknowledged_ -= unacknowledged_ > 0 ? 1 : 0; }

 private:
  static constexpr unsigned kMaxUnacknowledged = 4;

  RpcChannel& channel_;
  std::vector<std::uint64_t> hashes_;
  std::size_t count_ = 0;
  UsedNotice notice_;
  std::uint32_t last_chunk_ = UINT32_MAX;
  unsigned unacknowledged_ = 0;
  Time send_at_{};
};

}  // namespace nessie::internal
