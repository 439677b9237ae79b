#pragma once

#include <span>

#include "replication/peer_client.h"

namespace nessie::internal {

/// A new home's connection to its *donor*: the last holder of the role, if that gave it up in
/// order to stop, and stays until its keys have been fetched. Only it has the unprotected ones.
class Donor {
 public:
  Donor(NodeContext& context, unsigned group);

  void tick(Time now) { peer_.tick(now); }
  void check_heartbeat(Duration elapsed) { peer_.check_heartbeat(elapsed); }

  /// Whether there never was one, or it has been released, or has failed. This is final.
  [[nodiscard]] bool gone();
  /// Whether it has been silent for so long that any other source is better.
  [[nodiscard]] bool silent() const { return peer_.unreachable(); }
  /// Whether the shard may have unprotected keys, for which there is no other source.
  [[nodiscard]] bool has_unique_keys() const;

  /// As kList. Errors: kPeerLost.
  Task<Result<std::string>> list(ItemId first);
  /// As kFetchCopies. A value longer than `kHandOverPieceBytes` must be asked for alone.
  Task<Result<std::string>> fetch(std::span<const ItemId> ids);
  /// Tells it that this shard no longer needs it.
  Task<> release();

 private:
  Task<Result<std::string>> ask(HandOverRequest::Step step, std::uint32_t start, Bytes ids);

  NodeContext& context_;
  PeerClient peer_;
};

}  // namespace nessie::internal
