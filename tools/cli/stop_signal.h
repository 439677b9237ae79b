#pragma once

#include <memory>

#include "rocketnet/worker.h"

namespace rocket::cli {

/// Counts SIGTERM and SIGINT, so that a command can drain on the first and give up on the second.
/// In a server it also answers SIGHUP, with `rocketnet::reload`. Any thread may call it.
///
/// Make it before any thread starts, since threads inherit the mask that blocks those signals.
/// They stay blocked afterwards, so that a late one cannot cut the exit short.
class StopSignal {
 public:
  enum class Role {
    kServer,
    kClient,  ///< SIGHUP is left alone, so the command ends with its terminal.
  };

  /// Throws `rocketnet::Exception` if the process is out of descriptors.
  explicit StopSignal(Role role = Role::kServer);
  StopSignal(const StopSignal&) = delete;
  StopSignal& operator=(const StopSignal&) = delete;
  ~StopSignal();

  /// Readable from the first signal on, for `rocketnet::Watch` or `poll`.
  [[nodiscard]] int descriptor() const;

  /// How many signals have come.
  [[nodiscard]] int count() const;

  /// Whether that many `signals` have come, or come within `timeout`.
  [[nodiscard]] bool wait(rocketnet::Duration timeout = {}, int signals = 1) const;

  /// Polls `worker` until a signal comes.
  void serve(rocketnet::Worker& worker) const;

 private:
  class Receiver;
  std::unique_ptr<Receiver> receiver_;
};

}  // namespace rocket::cli
