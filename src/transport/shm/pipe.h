#pragma once

#include <array>
#include <atomic>
#include <cstdint>

#include "base/sync.h"
#include "rocketnet/result.h"
#include "rocketnet/units.h"

namespace rocketnet::internal {

inline constexpr std::size_t kPipeBytes = 64 * kKiB;

/// One direction of a connection, in memory that both processes map.
///
/// `data` holds chunks. Each starts on a cache line, with a word that gives its length and its
/// position in the stream. The reader waits on that word, so a small message costs one cache miss.
struct PipeMemory {
  alignas(2 * kCacheLine) std::atomic<std::uint64_t> consumed;
  // The flags change rarely, and are read at every send.
  alignas(2 * kCacheLine) std::atomic<std::uint32_t> reader_asleep;
  std::atomic<std::uint32_t> writer_asleep;
  std::atomic<std::uint32_t> writer_closed;
  alignas(2 * kCacheLine) std::array<std::byte, kPipeBytes> data;
};

/// The sending end of a `PipeMemory`. It checks what the reader stores there.
class PipeWriter {
 public:
  PipeWriter() = default;
  explicit PipeWriter(PipeMemory& memory) : memory_(&memory) {}

  /// Takes as many of `bytes` as fit, and returns how many.
  std::size_t write(Bytes bytes);
  /// Whether the reader must be woken after a write. True once for each of its sleeps.
  [[nodiscard]] bool claim_wakeup();
  /// Asks to be woken when there is room. False if there is some already.
  [[nodiscard]] bool arm();
  /// Lets `write` use the room that is kept for the longest goodbye.
  void release_reserve() { reserve_ = 0; }
  void close() { memory_->writer_closed.store(1, std::memory_order_release); }

 private:
  std::size_t room();

  PipeMemory* memory_ = nullptr;
  std::uint64_t position_ = 0;
  std::uint64_t consumed_ = 0;
  std::size_t reserve_ = 2 * kKiB;
};

/// The receiving end of a `PipeMemory`. It checks what the writer stores there.
class PipeReader {
 public:
  PipeReader() = default;
  explicit PipeReader(PipeMemory& memory) : memory_(&memory) {}

  [[nodiscard]] bool ready() const;
  /// Copies the next chunk, which must be `ready`, into `scratch`, where the peer cannot change it.
  /// Errors: kProtocol.
  [[nodiscard]] Result<Bytes> read(MutableBytes scratch);
  /// Gives back the room of what was read, and returns whether the writer must be woken.
  [[nodiscard]] bool release();
  /// Asks to be woken by the next write. False if one is here already.
  [[nodiscard]] bool arm();
  void disarm();
  [[nodiscard]] bool writer_closed() const {
    return memory_->writer_closed.load(std::memory_order_acquire) != 0;
  }

 private:
  PipeMemory* memory_ = nullptr;
  std::uint64_t position_ = 0;
  std::uint64_t released_ = 0;
};

}  // namespace rocketnet::internal
