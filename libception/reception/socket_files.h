#pragma once

#include <string>

#include "common/protocol.h"
#include "common/system.h"
#include "libception/reception.h"

namespace libception {

/// Reception's presence in the file system: its socket, its status, and the lock that keeps a
/// second Reception away. What a killed one left is replaced.
class SocketFiles {
 public:
  /// Throws as Reception's constructor does.
  explicit SocketFiles(const Door& door);
  SocketFiles(const SocketFiles&) = delete;
  SocketFiles& operator=(const SocketFiles&) = delete;
  ~SocketFiles();

  [[nodiscard]] int listener() const { return listener_.get(); }
  [[nodiscard]] Status& status() { return *status_; }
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
  Status* status_ = nullptr;
};

}  // namespace libception
