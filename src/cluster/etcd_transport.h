#pragma once

#include <functional>
#include <memory>
#include <string>
#include <string_view>
#include <vector>

#include "rocketnet/units.h"

namespace rocketnet::cluster {

struct EtcdOptions {
  std::vector<std::string> urls;  ///< Of its members.
  Duration timeout{};             ///< For each call.
  /// PEM files, for `https://`: the only authorities to trust, and what to show.
  std::string ca{};
  std::string cert{};
  std::string key{};
};

/// Posts requests to the members of an etcd over HTTP or HTTPS. One thread at a time may use it.
///
/// A member that has stalled accepts a request and never answers, and a node cannot afford to wait
/// for that to time out. So a request that is slow is sent to the next member too, and the first
/// good answer counts.
class EtcdTransport {
 public:
  /// Judges an answer by its HTTP status and body. After an error, other members are tried.
  using Accept = std::function<Result<void>(long, const std::string&)>;

  /// Connects on first use. Errors: kInvalidArgument.
  [[nodiscard]] static Result<std::unique_ptr<EtcdTransport>> open(const EtcdOptions& options);
  virtual ~EtcdTransport() = default;

  /// Blocks until `accept` has succeeded, for the timeout at most.
  /// Errors: those of `accept`, kRefused (no answer), kDenied (by TLS).
  [[nodiscard]] virtual Result<void> post(std::string_view method, const std::string& body,
                                          const Accept& accept) = 0;
};

}  // namespace rocketnet::cluster
