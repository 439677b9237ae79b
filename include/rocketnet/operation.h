#pragma once

#include <cstddef>
#include <cstdint>

#include "rocketnet/region.h"
#include "rocketnet/units.h"

namespace rocketnet {

inline constexpr std::size_t kMaxSendBytes = 1 * kMiB;
inline constexpr std::size_t kMaxTransferBytes = 1 * kGiB;
/// Operations posted on one connection and not yet complete.
inline constexpr std::size_t kMaxOutstanding = 4096;

enum class OpKind : std::uint8_t {
  kRead,
  kWrite,
  kWriteWithImm,
  kCompareSwap,
  kFetchAdd,
  kSend,
  kFence,
};

/// One operation for `Connection::post`. Make it with the functions below.
///
/// Local memory belongs to the connection from the post until the operation completes or the
/// connection ends; only `send` copies at once. Any memory will do, but over RDMA a transfer is
/// copied unless it is from or into a `Region`.
struct Op {
  OpKind kind = OpKind::kFence;
  bool confirm = true;
  std::uint32_t imm = 0;
  RemoteAddress remote{};
  std::byte* local = nullptr;
  std::size_t bytes = 0;
  std::uint64_t operand = 0;  ///< What a compare-and-swap expects, or a fetch-and-add adds.
  std::uint64_t desired = 0;
  Bytes suffix{};

  static Op read(MutableBytes into, RemoteAddress from) {
    return {.kind = OpKind::kRead, .remote = from, .local = into.data(), .bytes = into.size()};
  }

  /// Completes once the bytes are in the peer's memory.
  static Op write(Bytes from, RemoteAddress to) {
    return {.kind = OpKind::kWrite, .remote = to, .local = source(from), .bytes = from.size()};
  }

  /// A write, after which the peer's `on_write` is given `imm` and the length.
  static Op write_with_imm(Bytes from, RemoteAddress to, std::uint32_t imm) {
    Op op = write(from, to);
    op.kind = OpKind::kWriteWithImm;
    op.imm = imm;
    return op;
  }

  /// `at` must be a multiple of 8. `previous` gets the word as it was, swapped or not.
  static Op compare_swap(RemoteAddress at, std::uint64_t expected, std::uint64_t desired,
                         std::uint64_t& previous) {
    Op op = fetch_add(at, expected, previous);
    op.kind = OpKind::kCompareSwap;
    op.desired = desired;
    return op;
  }

  static Op fetch_add(RemoteAddress at, std::uint64_t addend, std::uint64_t& previous) {
    return {.kind = OpKind::kFetchAdd,
            .remote = at,
            .local = reinterpret_cast<std::byte*>(&previous),
            .bytes = sizeof previous,
            .operand = addend};
  }

  /// One message, `head` then `tail`, for the peer's `on_message`. Completes on leaving this
  /// process, which does not prove that it arrived.
  static Op send(Bytes head, Bytes tail = {}) {
    return {.kind = OpKind::kSend, .local = source(head), .bytes = head.size(), .suffix = tail};
  }

  /// Completes once everything before it has reached the peer, so that closing loses nothing.
  static Op fence() { return {}; }

  /// A write that may complete as soon as its source is free again, which saves TCP a reply.
  [[nodiscard]] Op unconfirmed() const {
    Op op = *this;
    op.confirm = false;
    return op;
  }

 private:
  // One field serves both directions; no transport writes through a source.
  static std::byte* source(Bytes bytes) { return const_cast<std::byte*>(bytes.data()); }
};

}  // namespace rocketnet
