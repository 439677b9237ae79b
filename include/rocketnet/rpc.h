#pragma once

#include <cstddef>
#include <cstdint>
#include <functional>
#include <memory>

#include "rocketnet/connection.h"
#include "rocketnet/export.h"
#include "rocketnet/result.h"
#include "rocketnet/units.h"
#include "rocketnet/worker.h"

namespace rocketnet {

inline constexpr std::size_t kMaxRpcBytes = kMaxSendBytes - 16;
/// Calls that one end has made and the other has not yet answered.
inline constexpr std::size_t kMaxOpenCalls = 1024;

struct Request {
  std::uint64_t id;  ///< To pass to `reply`.
  std::uint32_t method;
  Bytes body;  ///< Valid until the handler returns.
};

/// Request and reply over a connection's messages, in both directions. It becomes the
/// connection's handler, and belongs to the worker's thread. Its callbacks may destroy it.
class ROCKET_EXPORT Rpc {
 public:
  /// Gets the reply, valid until it returns; the peer's error; kTimeout; or why the peer is gone.
  using OnReply = std::function<void(Result<Bytes>)>;

  Rpc(Worker& worker, Connection connection);
  Rpc(const Rpc&) = delete;
  Rpc& operator=(const Rpc&) = delete;
  /// Closes the connection. Open calls get no callback.
  ~Rpc();

  /// `handler` owes each request one `reply`, now or later. Without one, calls get kUnsupported.
  void on_request(std::function<void(const Request&)> handler);
  void on_closed(std::function<void(const Error&)> handler);

  /// On success `done` runs exactly once. Errors: kWouldBlock, kTooLarge, or why it ended.
  [[nodiscard]] Result<void> call(std::uint32_t method, Bytes body, Duration timeout, OnReply done);

  /// Never blocks: a reply waits here if the connection is full. One above `kMaxRpcBytes`
  /// reaches the caller as kTooLarge.
  void reply(std::uint64_t id, const Result<Bytes>& outcome);

  /// For one-sided operations beside the calls. Do not send messages on it.
  [[nodiscard]] Connection& connection();

 private:
  class ROCKET_HIDDEN Impl;
  std::shared_ptr<Impl> impl_;
};

}  // namespace rocketnet
