#pragma once

#include <array>
#include <memory_resource>
#include <optional>
#include <span>
#include <string_view>
#include <type_traits>
#include <vector>

#include "base/queue.h"
#include "rbmq/common/outcome.h"
#include "rbmq/records/big_endian.h"

// The encoding of Kafka's messages. A message is a struct of views, which owns nothing. Its one
// function, `fields`, lists its fields in order, and serves both to read it and to write it.

namespace rbmq::internal::kafka {

using rocketnet::bytes_of;
using rocketnet::text_of;
using rocketnet::internal::ByteQueue;

using Text = std::string_view;
using NullableText = std::optional<std::string_view>;
using Version = std::int16_t;

struct Uuid {
  std::uint64_t high = 0;
  std::uint64_t low = 0;
  friend bool operator==(const Uuid&, const Uuid&) = default;
};

/// How Kafka's clients know a topic's id.
[[nodiscard]] constexpr Uuid to_uuid(TopicId id) { return {id, id}; }

template <class T>
struct List : std::span<T> {
  List() = default;
  List(std::span<T> items) : std::span<T>(items) {}     // NOLINT(google-explicit-constructor)
  List(std::vector<T>& items) : std::span<T>(items) {}  // NOLINT(google-explicit-constructor)

  void truncate(std::size_t count) { *this = this->first(count); }

  bool is_null = false;
};

/// Record batches. Null ones are read as empty.
struct Records {
  Bytes bytes{};
  /// For writing, in place of `bytes`: so many are left out, for the sender to put in.
  std::size_t gap_bytes = 0;
};

/// The memory of the lists and texts of some messages. It runs no destructors.
class Arena {
 public:
  template <class T>
  [[nodiscard]] List<T> list(std::size_t count) {
    static_assert(std::is_trivially_destructible_v<T>);
    T* const items = static_cast<T*>(allocate(count * sizeof(T)));
    for (std::size_t i = 0; i < count; ++i) new (items + i) T();
    return std::span(items, count);
  }
  template <class T>
  [[nodiscard]] T& make() {
    return list<T>(1).front();
  }
  [[nodiscard]] Text copy(Text text);

  /// What it has handed out.
  [[nodiscard]] std::size_t bytes() const { return bytes_; }

 private:
  [[nodiscard]] void* allocate(std::size_t bytes);

  alignas(std::uint64_t) std::array<std::byte, 512> first_;
  std::pmr::monotonic_buffer_resource memory_{first_.data(), first_.size()};
  std::size_t bytes_ = 0;
};

/// The versions of a message that have some field.
struct Versions {
  Version first = 0;
  Version last = INT16_MAX;

  [[nodiscard]] constexpr bool has(Version version) const {
    return first <= version && version <= last;
  }
};
[[nodiscard]] constexpr Versions since(Version first) { return {first, INT16_MAX}; }
[[nodiscard]] constexpr Versions until(Version last) { return {0, last}; }

/// One kind of request, with its response.
struct Api {
  std::string_view name;
  std::int16_t key = 0;
  Versions versions;  ///< Those that are served.
  /// From this version on, lengths are varints and each struct ends in tagged fields.
  Version first_flexible = INT16_MAX;
};

/// Reads or writes one message. Reading is safe on any bytes, and yields views of them.
class Codec {
 public:
  /// The most items that the lists of one message may have together, when it is read.
  static constexpr std::size_t kMaxItems = 200'000;
  /// The most that is written, apart from gaps.
  static constexpr std::size_t kMaxWrittenBytes = 64 * kMiB;

  /// Where `Records::gap_bytes` were left out.
  struct Gap {
    std::size_t position = 0;
    std::size_t bytes = 0;
  };

  Codec(Bytes input, Arena& arena) : input_(input), arena_(&arena) {}
  /// Appends to `output`. `gaps` may be null if the message has none.
  explicit Codec(ByteQueue& output, std::vector<Gap>* gaps = nullptr)
      : output_(&output), gaps_(gaps) {}

  /// Applies to the fields that follow. At first the version is 0, and not flexible.
  void set_version(Version version, bool is_flexible) {
    version_ = version;
    is_flexible_ = is_flexible;
  }
  /// Whether the input was malformed, or a limit was passed.
  [[nodiscard]] bool failed() const { return failed_; }
  [[nodiscard]] Bytes unread() const { return input_; }

  template <class T>
  Codec& operator()(T& field) {
    transfer(field);
    return *this;
  }
  template <class T>
  Codec& operator()(T& field, Versions versions) {
    if (versions.has(version_)) transfer(field);
    return *this;
  }
  /// Ends a struct whose field with the tag 0 is `id`. All other tagged fields are skipped.
  void tagged(Uuid& id) { tagged_ = &id; }
  /// The tagged fields at the end of a struct or a header, if the version has them.
  void transfer_tags();

 private:
  template <std::integral T>
  void transfer(T& number) {
    if (output_ != nullptr) {
      store_big_endian(output_->extend(sizeof number), number);
    } else if (const Bytes bytes = take(sizeof number); !bytes.empty()) {
      number = load_big_endian<T>(bytes.data());
    }
  }
  template <class T>
  void transfer(List<T>& list) {
    const std::int64_t count = transfer_count(list.is_null ? -1 : std::ssize(list));
    if (output_ == nullptr) {
      list = arena_->list<T>(count < 0 ? 0 : static_cast<std::size_t>(count));
      list.is_null = count < 0;
    }
    for (T& item : list) {
      if (!failed_) transfer(item);
    }
  }
  template <class T>
  requires std::is_class_v<T>
  void transfer(T& message) {
    message.fields(*this);
    transfer_tags();
  }
  void transfer(bool& flag);
  void transfer(Code& code);
  void transfer(Uuid& id);
  void transfer(Text& text);
  void transfer(NullableText& text);
  void transfer(Bytes& bytes);
  void transfer(Records& records);

  // A length is -1 for null. These return the one that was read or written.
  template <class Fixed>
  [[nodiscard]] std::int64_t transfer_length(std::int64_t length);
  [[nodiscard]] std::int64_t transfer_count(std::int64_t count);
  [[nodiscard]] std::uint32_t transfer_varint(std::uint32_t value);
  [[nodiscard]] Bytes transfer_run(Bytes bytes, std::int64_t length);
  /// Empty, and fails, if there are too few.
  [[nodiscard]] Bytes take(std::size_t count);

  Bytes input_;
  Arena* arena_ = nullptr;
  ByteQueue* output_ = nullptr;
  std::vector<Gap>* gaps_ = nullptr;
  Uuid* tagged_ = nullptr;
  std::size_t items_left_ = kMaxItems;
  Version version_ = 0;
  bool is_flexible_ = false;
  bool failed_ = false;
};

}  // namespace rbmq::internal::kafka
