#pragma once

#include <string>

#include "common/protocol.h"
#include "common/system.h"
#include "libception/reception.h"

namespace libception {

/// Reception's files: its socket, its status page, and the lock that keeps a second Reception out.
/// Files left by a killed one are replaced.
class SocketFiles {
 public:
  /// Throws as Reception's constructor does.
  explicit SocketFiles(const SocketOptions& socket_options);
  SocketFiles(const SocketFiles&) = delete;
  SocketFiles& operator=(const SocketFiles&) = delete;
  ~SocketFiles();

  /// Gives the listening socket away. Call it once.
  [[nodiscard]] Fd take_listener() { return std::move(listener_); }
  [[nodiscard]] StatusPage& status() { return *status_; }
  [[nodiscard]] bool has_users() const;

  void publish(dev_t device, DeviceState state);
  void forget_devices();

 private:
  void lock();
  void listen(const std::string& group);
  void map_status();
  void remove_files() const;

  std::string socket_path_;
  Fd lock_;
  Fd listener_;
  Fd status_file_;
  StatusPage* status_ = nullptr;
};

}  // namespace libception
