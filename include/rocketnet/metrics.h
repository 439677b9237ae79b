#pragma once

#include <functional>
#include <initializer_list>
#include <map>
#include <memory>
#include <string>
#include <string_view>
#include <utility>

#include "rocketnet/export.h"
#include "rocketnet/options.h"

namespace rocketnet {

/// The figures of one scrape, added in any order. Names are the program's own, in Prometheus's
/// style: `rbmq_messages_total`. A label's value may be any bytes, and stays text.
class ROCKET_EXPORT Metrics {
 public:
  using Labels = std::initializer_list<std::pair<std::string_view, std::string_view>>;

  void counter(std::string_view name, std::string_view help, double value, Labels labels = {});
  void gauge(std::string_view name, std::string_view help, double value, Labels labels = {});

  /// In Prometheus's text format.
  [[nodiscard]] std::string text() const;

 private:
  void add(std::string_view type, std::string_view name, std::string_view help, double value,
           Labels labels);

  std::map<std::string, std::string, std::less<>> families_;
};

/// The callbacks of a `MetricsServer`. All run on its thread, one at a time, and must not wait for
/// long. An error or an exception becomes a 503 with its message. Any may be left empty.
struct MetricsSource {
  std::function<Result<void>(Metrics&)> collect;
  /// Succeeds if the service can do its work now. It should not just show that the process lives.
  std::function<Result<void>()> check_health;
  /// For a service that needs more than health before the next of its kind may be stopped.
  /// `/ready` succeeds if `check_health` does and then this does.
  std::function<Result<void>()> check_ready{};
};

/// Serves `/metrics`, `/health` and `/ready` over HTTP, on a thread of its own, until destroyed.
///
/// Beyond loopback `/metrics` needs a password that `Rights::allows_statistics`, as a bearer token,
/// unless `insecure` is set.
class ROCKET_EXPORT MetricsServer {
 public:
  /// `address` is "HOST:PORT", or "tls://HOST:PORT" for HTTPS. Logs "metrics at URL". Adds the
  /// process's own CPU time, memory and descriptors to each scrape. If `address` is empty, nothing
  /// is served. Errors: kInvalidArgument, kExists, kDenied.
  [[nodiscard]] static Result<MetricsServer> start(std::string_view address,
                                                   const NetworkOptions& network,
                                                   MetricsSource source);

  MetricsServer();
  MetricsServer(MetricsServer&&) noexcept;
  MetricsServer& operator=(MetricsServer&&) noexcept;
  /// Waits for a call to the source that is under way.
  ~MetricsServer();

  /// Such as "http://127.0.0.1:9400". Empty if nothing is served.
  [[nodiscard]] std::string url() const;

 private:
  struct ROCKET_HIDDEN State;
  std::unique_ptr<State> state_;
};

/// The `--metrics` setting, which fills `address`.
[[nodiscard]] ROCKET_EXPORT Setting metrics_setting(std::string& address);

}  // namespace rocketnet
