#pragma once

#include <sys/uio.h>

#include <algorithm>
#include <cstdlib>
#include <memory>
#include <span>
#include <string_view>
#include <unordered_map>

#include "base/queue.h"

namespace rocketnet::internal {

/// The bytes that a connection has read and not yet run. Bytes move only in `room`, `prepend` and
/// `shrink`, so those that were consumed can be used until then.
class InputBuffer {
 public:
  [[nodiscard]] std::size_t size() const { return end_ - begin_; }
  [[nodiscard]] std::size_t capacity() const { return capacity_; }
  [[nodiscard]] std::span<char> bytes() { return {storage_.get() + begin_, size()}; }
  void consume(std::size_t count) { begin_ += count; }

  /// Where to read to. It grows with what has arrived, and not with what a client only announces
  /// as `expected_bytes`, and never past `max_capacity`. Empty if it cannot grow.
  [[nodiscard]] std::span<char> room(std::size_t expected_bytes, std::size_t max_capacity);
  void commit(std::size_t count);

  /// False if there is no memory.
  [[nodiscard]] bool prepend(std::string_view earlier);

  /// Gives back the memory that is not in use.
  void shrink();

 private:
  struct Free {
    void operator()(char* storage) const { std::free(storage); }
  };
  static constexpr std::size_t kFirstStep = 16 * kKiB;

  void slide();
  [[nodiscard]] bool reserve(std::size_t capacity);

  std::unique_ptr<char, Free> storage_;  ///< From `realloc`, which remaps a large one in place.
  std::size_t capacity_ = 0;
  std::size_t begin_ = 0;
  std::size_t end_ = 0;
  std::size_t step_ = kFirstStep;  ///< Doubles while reads fill it.
};

/// The total size of the buffers that many connections borrow, with each buffer counted once.
class SharedBytes {
 public:
  void add(const void* owner, std::size_t bytes) {
    Use& use = uses_[owner];
    ++use.count;
    total_ += bytes - std::min(bytes, use.bytes);
    use.bytes = std::max(use.bytes, bytes);
  }

  void remove(const void* owner) {
    const auto use = uses_.find(owner);
    if (--use->second.count > 0) return;
    total_ -= use->second.bytes;
    uses_.erase(use);
  }

  [[nodiscard]] std::size_t total() const { return total_; }

 private:
  struct Use {
    std::size_t count = 0;
    std::size_t bytes = 0;
  };

  std::unordered_map<const void*, Use> uses_;
  std::size_t total_ = 0;
};

/// Where some bytes also lie in an open file. The descriptor is -1 if they do not.
struct FilePlace {
  int descriptor = -1;
  std::uint64_t offset = 0;
};

/// The bytes that a connection has yet to send: copies, with borrowed runs among them.
class OutputBuffer {
 public:
  explicit OutputBuffer(SharedBytes& shared) : shared_(shared) {}
  OutputBuffer(const OutputBuffer&) = delete;
  OutputBuffer& operator=(const OutputBuffer&) = delete;
  ~OutputBuffer() { consume(size()); }

  [[nodiscard]] std::size_t size() const { return copied_.size() + borrowed_bytes_; }
  [[nodiscard]] ByteQueue& copied() { return copied_; }

  /// Copies `bytes` if that is cheaper than holding `owner`, which also keeps `file` open.
  void borrow(std::string_view bytes, const std::shared_ptr<const void>& owner, bool is_shared,
              FilePlace file = {});

  /// The memory that it alone holds.
  [[nodiscard]] std::size_t private_bytes() const {
    return copied_.allocated_bytes() + borrowed_.allocated_bytes() + unshared_bytes_;
  }
  /// Enters its shared runs in the `SharedBytes`. That allocates, so it is for those that linger.
  void count_shared();

  /// The first runs, in the front of `parts`. One that lies in a file comes alone.
  [[nodiscard]] std::span<const iovec> gather(std::span<iovec> parts);
  [[nodiscard]] bool has_file_runs() const { return file_runs_ > 0; }
  /// Where the first run lies. Some run must lie in a file.
  [[nodiscard]] FilePlace first_place();
  void consume(std::size_t count);

  /// Gives the memory back if nothing is left.
  void trim();

 private:
  struct Borrowed {
    std::uint64_t after = 0;  ///< How many copied bytes, ever, come before it.
    std::string_view bytes;
    std::shared_ptr<const void> owner;
    std::size_t whole_bytes = 0;
    bool is_shared = false;
    FilePlace file;  ///< Of the whole run.
  };

  void pop_borrowed();

  SharedBytes& shared_;
  ByteQueue copied_;
  Queue<Borrowed> borrowed_;
  std::uint64_t copied_sent_ = 0;
  std::size_t borrowed_bytes_ = 0;
  std::size_t unshared_bytes_ = 0;
  std::size_t file_runs_ = 0;
  std::size_t counted_runs_ = 0;  ///< How many at the front `count_shared` has seen.
};

}  // namespace rocketnet::internal
