#pragma once

#include <string>
#include <vector>

#include "replication/code/code.h"
#include "replication/home/replicator.h"

namespace nessie::internal {

/// Reconstructs some ranges of this home's coded heap from the other members of their stripes,
/// while those go on being written. Each other home gives its bytes as of some moment of its log,
/// and the parities are then asked for theirs as of those same moments.
class Decoder {
 public:
  /// `task_id` tells apart the decoders that work at once.
  Decoder(NodeContext& context, RolePeers& role_peers, Replicator& replicator, SchemeCode scheme,
          std::uint16_t task_id);
  Decoder(const Decoder&) = delete;
  Decoder& operator=(const Decoder&) = delete;
  ~Decoder();

  /// Call it only once. It gives the ranges' bytes end to end, to last as long as the decoder, or
  /// nothing if it must be tried again. Where a stripe has lost too much they are a guess, so check
  /// them.
  Task<std::optional<Bytes>> run(std::span<const Range> ranges);

  /// Whether everybody who could help did, so that bytes which are wrong will stay wrong.
  [[nodiscard]] bool conclusive() const { return conclusive_; }

 private:
  using Members = Code::Members;

  /// A range of bytes within one chunk.
  struct Piece {
    Range range;
    std::size_t at = 0;  ///< In the result, and in a parity's bytes.
    std::vector<std::pair<unsigned, std::size_t>>
        peers;  ///< Other homes, and offsets in their bytes.
  };
  /// Part of a piece, throughout which the same homes do not know their bytes.
  struct Segment {
    const Piece* piece = nullptr;
    Range range;  ///< Within the piece.
    Members unknown = 0;
  };
  struct Member {
    std::string request;
    std::size_t asked_bytes = 0;
    std::string reply;
    Bytes bytes;  ///< Empty unless it has helped.
    std::vector<Range> unknown;
    LogPosition log_position;
  };

  void plan(std::span<const Range> ranges);
  Task<> fetch_data(unsigned shard);
  void split(const Piece& piece);
  Task<bool> fetch_parities(unsigned wanted);
  Task<bool> fetch_parity(unsigned position, ParityRequest request, Bytes body);
  void solve(const Segment& segment, MutableBytes result) const;

  NodeContext& context_;
  RolePeers& role_peers_;
  Replicator& replicator_;
  DataRequest request_;
  Code code_;
  std::size_t total_bytes_ = 0;
  std::vector<Piece> pieces_;
  std::vector<Segment> segments_;
  std::vector<Member> members_;
  std::string result_;
  Members healthy_ = 0;   ///< Homes that have all their values.
  Members parities_ = 0;  ///< Those that have helped.
  bool conclusive_ = true;
};

}  // namespace nessie::internal
