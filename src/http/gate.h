#pragma once

#include <microhttpd.h>

#include <condition_variable>
#include <deque>
#include <list>
#include <mutex>
#include <optional>
#include <thread>

#include "security/admission.h"
#include "http/tls.h"
#include "rocketnet/reload.h"

namespace rocketnet::internal {

/// Stands between libmicrohttpd and a port's handler. It gives each connection the certificate of
/// the moment, judges passwords, holds back the answers to guesses, and makes room on a full port.
class HttpGate {
 public:
  struct Options {
    Secret password{};  ///< Empty if the port asks for none.
    std::shared_ptr<const Reloadable<HttpsSettings>> tls{};
    std::size_t max_connections = SIZE_MAX;
    MHD_AccessHandlerCallback handler = nullptr;
    void* handler_context = nullptr;
    MHD_NotifyConnectionCallback observer = nullptr;
    void* observer_context = nullptr;
  };

  explicit HttpGate(Options options);
  HttpGate(const HttpGate&) = delete;
  HttpGate& operator=(const HttpGate&) = delete;
  ~HttpGate() { stop(); }

  /// Lets go of the answers that are held back, which must happen before the daemon stops.
  void stop();

  // libmicrohttpd's callbacks, whose first argument is the gate.
  static void on_connection(void* gate, MHD_Connection* connection, void** context,
                            MHD_ConnectionNotificationCode event);
  static MHD_Result on_request(void* gate, MHD_Connection* connection, const char* path,
                               const char* method, const char* version, const char* body,
                               std::size_t* body_bytes, void** progress);

  /// Whether the connection's present request gave the right password.
  [[nodiscard]] static bool has_password(MHD_Connection* connection);

 private:
  struct Caller;
  struct Newcomer {
    Caller* caller;
    Clock::time_point since;
  };
  struct Held {
    MHD_Connection* connection;
    Clock::time_point until;
  };

  static Caller* caller_of(MHD_Connection* connection);
  [[nodiscard]] Caller* open(MHD_Connection* connection);
  void close(Caller* caller);
  /// Returns false if the request is held back. It is then offered again.
  [[nodiscard]] bool judge(MHD_Connection* connection, Caller& caller);
  void keep_time();
  void make_room(Clock::time_point now);

  const Options options_;
  GuessLimiter guesses_;
  ThrottledLog log_;

  std::mutex mutex_;
  std::condition_variable changed_;
  std::size_t connections_ = 0;
  std::list<Newcomer>
      newcomers_;  ///< Those that have yet to make a rightful request, oldest first.
  std::deque<Held> held_;
  bool stopping_ = false;
  std::thread timekeeper_;
};

}  // namespace rocketnet::internal
