#pragma once

#include <cstddef>
#include <cstdint>
#include <functional>
#include <iterator>
#include <memory>
#include <optional>
#include <span>
#include <string>
#include <string_view>

#include "nessie/operation.h"
#include "rocketnet/export.h"

namespace nessie {
namespace internal {
class EnginePool;
class TableScan;
}  // namespace internal

/// The keys that meet all three conditions; by default, every key. Keys are in the order of their
/// unsigned bytes. The texts are copied by whatever takes a range.
struct KeyRange {
  std::string_view from{};               ///< Included.
  std::optional<std::string_view> to{};  ///< Excluded.
  std::string_view prefix{};
};

struct RangeOptions {
  bool reverse = false;  ///< The same keys, from the greatest down.
  std::size_t limit = SIZE_MAX;
  bool keys_only = false;  ///< Leaves each `value` empty.
};

/// A key and its value. It borrows both.
struct TableEntry {
  std::string_view key{};
  std::string_view value{};
  Expiry expiry = kNever;
  Version version = 0;
};

/// Reads a range of a table, a page at a time. It gives each key that exists throughout once and in
/// order. It is no snapshot: a key that is written meanwhile may show before or after that write.
///
///     for (const Result<TableEntry>& entry : table.range({.from = "a", .to = "b"})) {
///       if (!entry) return fail(entry.error());
///       use(entry->key, entry->value);
///     }
///
/// An error is the last element, so a failed scan never looks like a short one. The errors are a
/// get's, except that a table which does not exist is empty. An entry's texts last until the cursor
/// moves on. It holds about 1 MiB, or one larger value, and nothing in the store, so it may be left
/// for any time. Use it from one thread at a time. It must not outlive its client.
class ROCKET_EXPORT Cursor {
 public:
  using Page = Result<std::span<const TableEntry>>;

  class Iterator {
   public:
    // NOLINTBEGIN(readability-identifier-naming): the standard library's names.
    using value_type = Result<TableEntry>;
    using difference_type = std::ptrdiff_t;
    // NOLINTEND(readability-identifier-naming)

    Iterator() = default;
    explicit Iterator(Cursor& cursor) : cursor_(&cursor) {}

    [[nodiscard]] Result<TableEntry> operator*() const {
      if (!cursor_->page_) return rocketnet::fail(cursor_->page_.error());
      return cursor_->page_->front();
    }
    Iterator& operator++() {
      Page& page = cursor_->page_;
      if (!page) {
        page = Page();
      } else if (page->size() > 1) {
        *page = page->subspan(1);
      } else {
        page = cursor_->read_page();
      }
      return *this;
    }
    void operator++(int) { ++*this; }
    [[nodiscard]] bool operator==(std::default_sentinel_t /*end*/) const {
      return cursor_->page_ && cursor_->page_->empty();
    }

   private:
    Cursor* cursor_ = nullptr;
  };

  explicit Cursor(std::unique_ptr<internal::TableScan> scan);
  Cursor(Cursor&& other) noexcept;
  Cursor& operator=(Cursor&& other) noexcept;
  ~Cursor();

  /// A later loop goes on at the entry that an earlier one left at, or tries again where it failed.
  [[nodiscard]] Iterator begin();
  [[nodiscard]] static std::default_sentinel_t end() { return {}; }

  /// In place of a loop: the next entries, of which there are none only at the end. They last until
  /// the next call. After an error, that tries again from the same key.
  [[nodiscard]] Page next_page();

 private:
  friend class Session;
  [[nodiscard]] Page read_page();

  std::unique_ptr<internal::TableScan> scan_;
  Page page_;  ///< What a loop has yet to pass.
};

/// A named map whose keys are kept in order. The first put creates it, and gives it the scheme that
/// all its keys have. Until then it reads as empty.
///
/// This is only a name and a client: it is cheap to make and to copy, and any number of threads may
/// call it at once. It must not outlive the client. Its calls are `Client`'s, with their errors and
/// these: kInvalidArgument (the name is empty or over 255 bytes, or a write names another scheme
/// than the table's), kTooLarge (a key is over 4 KiB).
class ROCKET_EXPORT Table {
 public:
  /// Sets the next entry's key, value and expiry, or gives false at the end. The texts must last
  /// until it is called again. It may use the client.
  using Source = std::function<Result<bool>(TableEntry&)>;

  [[nodiscard]] const std::string& name() const { return name_; }
  [[nodiscard]] Result<bool> exists() const;

  /// These run the operations in this table, whatever their `table` says, and leave that empty.
  [[nodiscard]] Result<Outcome> run(Operation operation) const;
  void run(std::span<Operation> batch) const;

  [[nodiscard]] Result<std::string> get(std::string_view key) const;
  [[nodiscard]] Result<Outcome> get(std::string_view key, MutableBytes into) const;
  [[nodiscard]] Result<Version> put(std::string_view key, std::string_view value,
                                    Expiry expiry = kNever) const;
  [[nodiscard]] Result<Version> put_if_absent(std::string_view key, std::string_view value,
                                              Expiry expiry = kNever) const;
  [[nodiscard]] Result<Version> put_if_version(std::string_view key, std::string_view value,
                                               Version expected, Expiry expiry = kNever) const;
  [[nodiscard]] Result<void> erase(std::string_view key) const;
  [[nodiscard]] Result<void> erase_if_version(std::string_view key, Version expected) const;
  [[nodiscard]] Result<std::int64_t> increment(std::string_view key, std::int64_t delta = 1,
                                               Expiry expiry = kKeepExpiry) const;

  /// These read nothing until the cursor is used.
  [[nodiscard]] Cursor range(const KeyRange& keys = {}, const RangeOptions& options = {}) const;
  [[nodiscard]] Cursor prefix(std::string_view start, const RangeOptions& options = {}) const {
    return range({.prefix = start}, options);
  }

  /// Erases each key of the range that exists throughout, and returns how many it erased. It is not
  /// atomic: readers may see it half done, and after an error it may be.
  [[nodiscard]] Result<std::uint64_t> erase_range(const KeyRange& keys) const;

  /// Puts entries whose keys rise, many to a message, and returns how many. It holds about 4 MiB of
  /// them. It is not atomic. Errors: a put's, after which any of the entries read so far may have
  /// been put; those of `next`, and kInvalidArgument for a key that is not greater than the one
  /// before, after which exactly the earlier entries have been put.
  [[nodiscard]] Result<std::uint64_t> load(const Source& next,
                                           std::optional<Scheme> scheme = {}) const;
  /// The same for pairs of texts in a container, such as a `std::map`.
  template <class Pairs>
  [[nodiscard]] Result<std::uint64_t> load_all(const Pairs& pairs,
                                               std::optional<Scheme> scheme = {}) const {
    return load(
        [at = std::begin(pairs), end = std::end(pairs)](TableEntry& entry) mutable {
          if (at == end) return false;
          entry = {at->first, at->second};
          ++at;
          return true;
        },
        scheme);
  }

 private:
  friend class Client;
  Table(internal::EnginePool& engines, std::string_view name) : engines_(&engines), name_(name) {}

  internal::EnginePool* engines_;
  std::string name_;
};

}  // namespace nessie
