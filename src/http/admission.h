#pragma once

#include <microhttpd.h>

#include <condition_variable>
#include <deque>
#include <functional>
#include <list>
#include <map>
#include <mutex>
#include <optional>
#include <thread>

#include "http/tls.h"
#include "rocketnet/reload.h"
#include "security/admission.h"

namespace rocketnet::internal {

/// Admission control between libmicrohttpd and a port's handler. It gives each connection the
/// current certificate, checks passwords, delays the answers to guesses, cuts off those whose
/// credentials expire or are revoked, and makes room on a full port.
class HttpAdmission {
 public:
  struct Options {
    Secret secret{};  ///< Empty if the port asks for no password.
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

  /// As `Request::rights` and `Request::peer`.
  [[nodiscard]] static const Result<Rights>& rights_of(MHD_Connection* connection);
  [[nodiscard]] static std::string_view name_of(MHD_Connection* connection);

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
  /// Sets the client's rights from a password. Returns false if that was a wrong guess.
  [[nodiscard]] bool check_password(Client& client, const std::string& password);
  void run_timers(const std::stop_token& stop);
  void make_room(Clock::time_point now);
  void review_standing();

  const Options options_;
  GuessLimiter guesses_;
  ThrottledLog log_;

  std::mutex mutex_;
  std::condition_variable changed_;
  std::size_t connections_ = 0;
  std::list<Pending> pending_;  ///< Connections with no authorized request yet, oldest first.
  std::deque<Delayed> delayed_;
  std::map<Client*, Rights> admitted_;  ///< Connections by the last right password that they gave.
  std::optional<std::chrono::sys_seconds> next_expiry_;
  bool review_is_due_ = false;
  bool stopping_ = false;
  ReloadHook on_reload_;       ///< Made after the secret's own hook, and so run after it.
  std::jthread timer_thread_;  ///< Last, so that it ends first.
};

}  // namespace rocketnet::internal
