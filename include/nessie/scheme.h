#pragma once

#include <chrono>
#include <cstdint>
#include <optional>
#include <string>
#include <string_view>
#include <vector>

#include "rocketnet/config.h"
#include "rocketnet/export.h"
#include "rocketnet/result.h"
#include "rocketnet/units.h"

namespace nessie {

/// How a value is protected against the loss of nodes.
struct Scheme {
  enum class Kind : std::uint8_t { kNone, kReplicated, kCoded };

  Kind kind = Kind::kNone;
  std::uint8_t data = 1;   ///< The K of `srs:K,M`. Otherwise 1.
  std::uint8_t extra = 0;  ///< Parities, or copies besides the home's: the losses it survives.

  /// `rep:R`: the value on its home node and on `copies` - 1 others. `rep:1` is `none`.
  static constexpr Scheme replicated(std::uint8_t copies) {
    if (copies <= 1) return {};
    return {Kind::kReplicated, 1, static_cast<std::uint8_t>(copies - 1)};
  }
  /// `srs:K,M`: the value on its home node, and `m` parities for every `k` values' worth of bytes.
  static constexpr Scheme coded(std::uint8_t k, std::uint8_t m) { return {Kind::kCoded, k, m}; }

  /// The memory that a byte of value takes, over the whole store.
  [[nodiscard]] constexpr double storage_factor() const { return 1 + double{1} * extra / data; }

  friend constexpr bool operator==(Scheme, Scheme) = default;
};

/// Reads "none", "rep:3" or "srs:3,2". Errors: kInvalidArgument.
[[nodiscard]] ROCKET_EXPORT rocketnet::Result<Scheme> parse_scheme(std::string_view text);
[[nodiscard]] ROCKET_EXPORT std::string to_string(Scheme scheme);

/// What makes a node part of a resilient store. All its nodes must agree on the counts and lease.
struct ClusterOptions {
  /// The URLs of etcd's members. Empty for a store without resilience.
  std::vector<std::string> etcd{};
  /// Tells apart the stores that share an etcd.
  std::string name = "nessie";
  /// Each is the home of a share of the keys.
  unsigned data_nodes = 0;
  /// These hold copies and parities. Any further nodes are spares.
  unsigned redundant_nodes = 0;
  /// How long a node may be silent before a spare takes its place. Whole seconds, 2 s to 1 h.
  rocketnet::Duration lease = std::chrono::seconds(2);
  /// The default scheme of a new store. A store that exists keeps the one that it has. If it is not
  /// given, it is the one that survives as many losses as there are redundant nodes in least
  /// memory.
  std::optional<Scheme> scheme{};
  /// If this node takes a role over and finds that keys are gone, it does as `Client::accept_loss`.
  /// Nor do unprotected keys keep it from stopping, or silent nodes from being replaced by it.
  bool accept_loss = false;
  /// PEM files, for an `https://` etcd: the only authorities to trust, and what to show.
  std::string etcd_ca{};
  std::string etcd_cert{};
  std::string etcd_key{};
};

/// Appends the settings that fill `options`, which must outlive them.
ROCKET_EXPORT void add_settings(rocketnet::Settings& settings, ClusterOptions& options);

}  // namespace nessie
