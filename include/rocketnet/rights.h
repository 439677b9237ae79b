#pragma once

#include <chrono>
#include <cstdint>
#include <memory>
#include <optional>
#include <string>
#include <string_view>
#include <vector>

#include "rocketnet/export.h"
#include "rocketnet/result.h"

// Who a peer is and what it may do. Any thread may call everything here.

namespace rocketnet {

/// No right implies another.
enum class Right : std::uint8_t { kRead = 1, kWrite = 2, kAdmin = 4 };

/// "read", "write" or "admin".
[[nodiscard]] ROCKET_EXPORT std::string_view to_string(Right right);

/// One right on some keys, tables, topics or streams.
struct Grant {
  Right right = Right::kRead;
  std::string pattern{};  ///< A whole name, or a prefix with a last `*`.

  bool operator==(const Grant&) const = default;
};

/// Reads "read:logs.*", "read,write:jobs" or "all:*". Errors: kInvalidArgument.
[[nodiscard]] ROCKET_EXPORT Result<std::vector<Grant>> parse_grants(std::string_view text);

/// What a credential says of its holder.
struct Terms {
  std::string name{};  ///< 1 to 64 letters, digits and `._@-`.
  std::vector<Grant> grants{};
  std::optional<std::chrono::sys_seconds> expires{};
};

/// `read` on exactly this name opens a server's statistics, and none of its data.
inline constexpr std::string_view kStatisticsName = "@stats";

/// What a peer has proved. It never changes, and a copy is cheap. No question allocates, and a peer
/// that has the right on everything costs one branch.
class ROCKET_EXPORT Rights {
 public:
  /// No rights.
  Rights() = default;
  explicit Rights(Terms terms, std::uint64_t identity = 0);
  /// Those of a peer that holds the root secret, or that calls a server which has none.
  [[nodiscard]] static Rights root(std::uint64_t identity = 0);

  [[nodiscard]] bool allows(Right right, std::string_view name) const {
    return allows_everything(right) || matches(right, name);
  }
  /// Whether it has `right` on every name that starts with `prefix`.
  [[nodiscard]] bool allows_all_with(Right right, std::string_view prefix) const;
  /// Whether it has `right` on some name that starts with `prefix`.
  [[nodiscard]] bool allows_any_with(Right right, std::string_view prefix) const;
  [[nodiscard]] bool allows_everything(Right right) const {
    return (on_everything_ & static_cast<std::uint8_t>(right)) != 0;
  }
  /// Statistics show the names of others' data. They need `read` or `admin` on everything, or
  /// `read` on `kStatisticsName`.
  [[nodiscard]] bool allows_statistics() const;
  /// Whether it has all three rights on everything.
  [[nodiscard]] bool is_full() const { return on_everything_ == kAllRights; }
  /// Whether it holds the root itself, as a node of a cluster must. No credential does.
  [[nodiscard]] bool is_root() const { return is_full() && terms_ == nullptr; }

  /// Empty for the root.
  [[nodiscard]] const Terms& terms() const;
  [[nodiscard]] const std::string& name() const { return terms().name; }
  /// Equal for two of a listener's callers only if they proved the same key: one root, or one
  /// credential under one root. Only such may share memory that is lent for good. It is 0 for any
  /// other peer.
  [[nodiscard]] std::uint64_t identity() const { return identity_; }

  /// The kDenied error for lacking `right` on `name`, which may be a pattern such as `*`. It is
  /// logged too, at a bounded rate, with `peer` if that is given.
  [[nodiscard]] Error deny(Right right, std::string_view name, std::string_view peer = {}) const;
  /// The same for something that needs the root, such as "joining the cluster".
  [[nodiscard]] Error deny_unless_root(std::string_view action, std::string_view peer = {}) const;
  /// `allows`, or else `deny`.
  [[nodiscard]] Result<void> check(Right right, std::string_view name,
                                   std::string_view peer = {}) const {
    if (allows(right, name)) return {};
    return fail(deny(right, name, peer));
  }

 private:
  static constexpr std::uint8_t kAllRights = 7;

  [[nodiscard]] bool matches(Right right, std::string_view name) const;

  std::uint8_t on_everything_ = 0;
  std::uint64_t identity_ = 0;
  std::shared_ptr<const Terms> terms_;
};

}  // namespace rocketnet
