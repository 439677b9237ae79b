#pragma once

#include <array>
#include <bit>

#include "nessie/node.h"
#include "protocol/transaction.h"

// The messages of the two-phase commit between homes.

namespace nessie::internal {

/// Names a transaction and its shards. The lowest of those coordinates it.
struct TransactionHead {
  std::uint64_t id = 0;
  std::array<std::uint64_t, kMaxNodes / 64> shards{};

  void add(unsigned shard) { shards.at(shard / 64) |= std::uint64_t{1} << shard % 64; }
  [[nodiscard]] bool has(unsigned shard) const {
    return (shards[shard / 64] >> shard % 64 & 1) != 0;
  }
  [[nodiscard]] bool spans_shards() const {
    return std::popcount(shards[0]) + std::popcount(shards[1]) > 1;
  }
  [[nodiscard]] unsigned coordinator() const {
    return static_cast<unsigned>(shards[0] != 0 ? std::countr_zero(shards[0])
                                                : 64 + std::countr_zero(shards[1]));
  }
};

/// Has a home hold and check its keys of a transaction, and promise to commit them if told to. The
/// bodies and the errors are as a `TransactRequest`'s. A client's terms may follow the fields.
struct PrepareRequest {
  static constexpr Method kMethod = Method::kPrepare;
  struct Reply {
    std::uint64_t depth = 0;  ///< How many losses the keys that change there must survive.
  };

  TransactionHead head;
  std::uint64_t writes = 0;  ///< Some shard's steps write.
};

/// Tells a home the outcome. It replies once it has acted on that, and will not ask about it.
struct DecideRequest {
  static constexpr Method kMethod = Method::kDecide;
  struct Reply {
    std::uint64_t committed = 0;  ///< 0 if it has aborted, or does not know the transaction.
  };

  std::uint64_t id = 0;
  std::uint64_t commit = 0;
};

enum class Verdict : std::uint64_t { kUndecided, kCommitted, kAborted, kUnknown };

/// Asks another of a transaction's homes about it. Only the coordinator answers kUndecided. Any
/// other that has yet to hear answers kAborted, and from then on believes only its own inquiries.
/// One that has nothing of the transaction answers kUnknown.
struct InquireRequest {
  static constexpr Method kMethod = Method::kInquire;
  struct Reply {
    Verdict verdict = Verdict::kUndecided;
  };

  std::uint64_t id = 0;
};

}  // namespace nessie::internal
