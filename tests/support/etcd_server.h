#pragma once

#include <gtest/gtest.h>

#include <optional>
#include <string>

#include "support/process.h"

/// Leaves a test, or its fixture's `SetUp`, if etcd is not installed.
#define ROCKET_NEEDS_ETCD()                     \
  if (!::rocket::test::EtcdServer::installed()) \
  GTEST_SKIP() << "etcd is not installed; Debian has it as etcd-server"

namespace rocket::test {

/// A loopback address that no other test uses, so that a fixed port on it stays free while its
/// server is down.
[[nodiscard]] std::string own_loopback_address();

/// A real etcd of one member, with a data folder of its own.
class EtcdServer {
 public:
  [[nodiscard]] static bool installed();

  /// Returns once it serves. With `tls_flags` among its flags, it serves HTTPS.
  explicit EtcdServer(std::string host = own_loopback_address(), Arguments tls_flags = {});

  [[nodiscard]] std::string url() const;
  [[nodiscard]] Process& process() { return *process_; }

  /// Starts it again after `process().kill()`, with the data that it had or with none.
  void restart();
  void restart_empty();

 private:
  std::string host_;
  Arguments tls_flags_;
  std::optional<TempDir> folder_;
  std::optional<Process> process_;
};

}  // namespace rocket::test
