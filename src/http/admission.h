#pragma once

#include <microhttpd.h>

#include <condition_variable>
#include <deque>
#include <functional>
#include <list>
#include <mutex>
#include <optional>
#include <thread>

#include "http/tls.h"
#include "rocketnet/reload.h"
#include "security/admission.h"

namespace rocketnet::internal {

/// Admission control between libmicrohttpd and a port's handler. It gives each connection the
/// current certificate, checks passwords, delays the answers to guesses, and makes room on a full
/// port.
class HttpAdmission {
 public:
  struct Options {
    Secret password{};  ///< Empty if the port asks for none.
    std::shared_ptr<const Reloadable<HttpsSettings>> tls{};
    std::size_t max_connections = SIZE_MAX;
    std::function<void(int socket)> on_connection{};
  };

  explicit HttpAdmission(Options options);

  /// Releases the delayed answers, which must happen before the daemon stops.
  void stop() { timer_thread_ = {}; }

  /// libmicrohttpd's callback, whose first argument is this object.
  static void on_connection(void* admission, MHD_Connection* connection, void** context,
                            MHD_ConnectionNotificationCode event);
  /// Checks a new request. Returns libmicrohttpd's result if the handler must not see it now.
  [[nodiscard]] std::optional<MHD_Result> screen(MHD_Connection* connection);

  /// Whether the connection's present request gave the right password.
  [[nodiscard]] static bool has_password(MHD_Connection* connection);

 private:
  struct Client;
  struct Pending {
    Client* client;
    Clock::time_point since;
  };
  struct Delayed {
    MHD_Connection* connection;
    Clock::time_point until;
  };

  static Client* client_of(MHD_Connection* connection);
  [[nodiscard]] Client* open(MHD_Connection* connection);
  void close(Client* client);
  /// Returns false if the request is held back. It is then offered again.
  [[nodiscard]] bool authenticate(MHD_Connection* connection, Client& client);
  void run_timers(const std::stop_token& stop);
  void make_room(Clock::time_point now);

  const Options options_;
  GuessLimiter guesses_;
  ThrottledLog log_;

  std::mutex mutex_;
  std::condition_variable changed_;
  std::size_t connections_ = 0;
  std::list<Pending> pending_;  ///< Connections with no authorized request yet, oldest first.
  std::deque<Delayed> delayed_;
  bool stopping_ = false;
  std::jthread timer_thread_;  ///< Last, so that it ends first.
};

}  // namespace rocketnet::internal
