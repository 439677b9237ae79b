#pragma once

#include <sys/uio.h>

#include <cstdlib>
#include <memory>
#include <span>
#include <string_view>

#include "base/queue.h"
#include "resp/budget.h"

namespace rocketnet::resp {

/// What has been read and not yet run. Bytes move only in `room`, `prepend` and `shrink`, so those
/// that were consumed can be used until then.
class Input {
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

/// What is still to be sent: bytes of its own, with borrowed runs among them.
class Output {
 public:
  explicit Output(SharedBytes& shared) : shared_(shared) {}
  Output(const Output&) = delete;
  Output& operator=(const Output&) = delete;
  ~Output() { consume(size()); }

  [[nodiscard]] std::size_t size() const { return own_.size() + borrowed_bytes_; }
  [[nodiscard]] internal::ByteQueue& own() { return own_; }

  /// Copies `bytes` if that is cheaper than holding `owner`.
  void borrow(std::string_view bytes, const std::shared_ptr<const void>& owner, bool is_shared);

  /// The memory that it alone holds.
  [[nodiscard]] std::size_t private_bytes() const {
    return own_.allocated_bytes() + loans_.allocated_bytes() + unshared_bytes_;
  }
  /// Enters its shared runs in the `SharedBytes`. That allocates, so it is for those that linger.
  void count_shared();

  /// The first runs, in the front of `parts`.
  [[nodiscard]] std::span<const iovec> gather(std::span<iovec> parts);
  void consume(std::size_t count);

  /// Gives the memory back if nothing is left.
  void trim();

 private:
  struct Loan {
    std::uint64_t after = 0;  ///< How many bytes of our own, ever, come before it.
    std::string_view bytes;
    std::shared_ptr<const void> owner;
    std::size_t whole_bytes = 0;
    bool is_shared = false;
  };

  void end_loan();

  SharedBytes& shared_;
  internal::ByteQueue own_;
  internal::Queue<Loan> loans_;
  std::uint64_t own_sent_ = 0;
  std::size_t borrowed_bytes_ = 0;
  std::size_t unshared_bytes_ = 0;
  std::size_t counted_loans_ = 0;  ///< How many at the front `count_shared` has seen.
};

}  // namespace rocketnet::resp
