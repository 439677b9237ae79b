#pragma once

#include <gtest/gtest.h>

#include <string>
#include <string_view>

#include "support/process.h"

// Clients for either product's Redis port. An `address` is HOST:PORT or tls://HOST:PORT, as the
// server logs it; TLS trusts `test_certificate`.

/// Skips a test for lack of "redis-cli", "redis-benchmark", "redis-server", "redis-py" or
/// "ioredis".
#define RESP_NEEDS(name)                        \
  if (!::rocket::test::has_redis_program(name)) \
  GTEST_SKIP() << "no " name "; tools/dev test installs it"

namespace rocket::test {

[[nodiscard]] bool has_redis_program(const std::string& name);

/// Command lines, for `run` or `Process`.
[[nodiscard]] Arguments redis_cli(const std::string& address, const Arguments& words = {});
[[nodiscard]] Arguments redis_benchmark(const std::string& address, const Arguments& flags);
/// `script` finds the module `redis`, and `connect(**options)`, which adds only the address.
[[nodiscard]] Arguments redis_py(const std::string& address, std::string_view script);
/// `script` is the body of an async function, and finds `assert` and `connect(options)`.
/// The process ends when it returns.
[[nodiscard]] Arguments ioredis(const std::string& address, std::string_view script);

/// A command as clients send it.
[[nodiscard]] std::string encode_command(const Arguments& words);
[[nodiscard]] std::string bulk(std::string_view bytes);

/// A plain socket, for tests that need the bytes. A wait polls `workers`, and throws after
/// `kTimeout`.
class RawClient {
 public:
  /// Without TLS.
  explicit RawClient(const std::string& address, Workers workers = {});

  /// Stops early if the server closes.
  void write(std::string_view bytes);
  /// Writes what the socket takes now, and returns how much.
  std::size_t try_write(std::string_view bytes);
  void close_output();

  /// The bytes of the next whole value. Empty once the server has closed.
  std::string read();
  std::string call(const Arguments& words);

 private:
  rocketnet::internal::Fd socket_;
  Workers workers_;
  std::string received_;
  std::size_t taken_ = 0;
};

}  // namespace rocket::test
