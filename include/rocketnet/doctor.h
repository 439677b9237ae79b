#pragma once

#include <memory>
#include <string>
#include <string_view>
#include <vector>

#include "rocketnet/export.h"
#include "rocketnet/options.h"
#include "rocketnet/result.h"
#include "rocketnet/worker.h"

namespace rocketnet {

enum class Verdict { kOk, kWarning, kProblem };

struct Finding {
  Verdict verdict = Verdict::kOk;
  std::string subject;
  std::string detail;
  std::string remedy{};  ///< Empty when there is nothing to do.
};

/// This host's RDMA cards with their quirks, ports and GIDs, and the limits that the transports
/// depend on.
[[nodiscard]] ROCKET_EXPORT std::vector<Finding> examine_host();

/// Tries each kind of operation on each of this host's RDMA cards, through a connection to itself.
[[nodiscard]] ROCKET_EXPORT std::vector<Finding> examine_cards(const NetworkOptions& network = {});

/// Connects to a `TrialServer`, then tries and times each kind of operation against it.
[[nodiscard]] ROCKET_EXPORT std::vector<Finding> examine_peer(std::string_view address,
                                                              const ConnectOptions& options = {});

/// The other end of `examine_peer`: lends each caller a small region of its own.
/// It belongs to the worker's thread, and works while that polls.
class ROCKET_EXPORT TrialServer {
 public:
  explicit TrialServer(Worker& worker);
  TrialServer(const TrialServer&) = delete;
  TrialServer& operator=(const TrialServer&) = delete;
  ~TrialServer();

  /// Returns the address taken. Errors: those of `Worker::listen`.
  [[nodiscard]] Result<std::string> listen(std::string_view address,
                                           const ListenOptions& options = {});

 private:
  struct ROCKET_HIDDEN Impl;
  std::unique_ptr<Impl> impl_;
};

}  // namespace rocketnet
