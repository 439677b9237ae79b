#include "http/gate.h"

#include <sys/socket.h>

#include "base/text.h"
#include "transport/tcp/port.h"

namespace rocketnet::internal {
namespace {

using namespace std::chrono_literals;

/// On a full port, a connection has this long to make its first request.
constexpr Duration kGraceWhenFull = 250ms;
constexpr Duration kCheckWhenFull = 50ms;

gnutls_session_int* session_of(MHD_Connection* connection) {
  return static_cast<gnutls_session_int*>(
      MHD_get_connection_info(connection, MHD_CONNECTION_INFO_GNUTLS_SESSION)->tls_session);
}

/// A bearer token, or the password of any user. Nothing if the request has neither.
std::optional<std::string> password_of(MHD_Connection* request) {
  constexpr std::string_view kBearer = "bearer ";
  const char* const header =
      MHD_lookup_connection_value(request, MHD_HEADER_KIND, MHD_HTTP_HEADER_AUTHORIZATION);
  if (header == nullptr) return std::nullopt;
  if (folded(header).starts_with(kBearer)) {
    return std::string(trim(trim(header).substr(kBearer.size())));
  }
  char* text = nullptr;
  MHD_free(MHD_basic_auth_get_username_password(request, &text));
  const std::unique_ptr<char, void (*)(void*)> password(text, MHD_free);
  return text != nullptr ? text : "";
}

}  // namespace

/// One connection. Only the thread that serves it writes here, except to `place`.
struct HttpGate::Caller {
  int socket = -1;
  std::string name{};
  std::optional<HttpsSettings> tls{};
  std::optional<std::list<Newcomer>::iterator> place{};  ///< Guarded by the gate's mutex.
  bool established = false;                              ///< It has made a rightful request.
  bool has_password = false;
  bool was_held = false;
};

HttpGate::HttpGate(Options options)
    : options_(std::move(options)), timekeeper_([this] { keep_time(); }) {}

void HttpGate::stop() {
  {
    const std::lock_guard lock(mutex_);
    stopping_ = true;
  }
  changed_.notify_one();
  if (timekeeper_.joinable()) timekeeper_.join();
}

HttpGate::Caller* HttpGate::caller_of(MHD_Connection* connection) {
  return static_cast<Caller*>(
      MHD_get_connection_info(connection, MHD_CONNECTION_INFO_SOCKET_CONTEXT)->socket_context);
}

bool HttpGate::has_password(MHD_Connection* connection) {
  return caller_of(connection)->has_password;
}

// Connections

void HttpGate::on_connection(void* gate, MHD_Connection* connection, void** context,
                             MHD_ConnectionNotificationCode event) {
  HttpGate& self = *static_cast<HttpGate*>(gate);
  if (event == MHD_CONNECTION_NOTIFY_STARTED) {
    *context = self.open(connection);
  } else {
    self.close(static_cast<Caller*>(std::exchange(*context, nullptr)));
  }
  if (self.options_.observer == nullptr) return;
  void* unused = nullptr;
  self.options_.observer(self.options_.observer_context, connection, &unused, event);
}

HttpGate::Caller* HttpGate::open(MHD_Connection* connection) {
  // Each answer of libmicrohttpd's is valid only until the next question.
  auto caller = std::make_unique<Caller>();
  caller->socket =
      MHD_get_connection_info(connection, MHD_CONNECTION_INFO_CONNECTION_FD)->connect_fd;
  if (!options_.password.empty()) {
    caller->name = name_of_caller(
        MHD_get_connection_info(connection, MHD_CONNECTION_INFO_CLIENT_ADDRESS)->client_addr);
  }
  if (options_.tls && !caller->tls.emplace(options_.tls->get()).attach(session_of(connection))) {
    ::shutdown(caller->socket, SHUT_RDWR);
  }
  const std::lock_guard lock(mutex_);
  caller->place = newcomers_.insert(newcomers_.end(), {caller.get(), Clock::now()});
  if (++connections_ >= options_.max_connections) changed_.notify_one();
  return caller.release();
}

/// libmicrohttpd closes the socket only after this, so `make_room` never has a stale one.
void HttpGate::close(Caller* caller) {
  const std::unique_ptr<Caller> owned(caller);
  const std::lock_guard lock(mutex_);
  if (caller->place) newcomers_.erase(*caller->place);
  --connections_;
}

// Requests

MHD_Result HttpGate::on_request(void* gate, MHD_Connection* connection, const char* path,
                                const char* method, const char* version, const char* body,
                                std::size_t* body_bytes, void** progress) {
  HttpGate& self = *static_cast<HttpGate*>(gate);
  Caller& caller = *caller_of(connection);
  const bool is_new = *progress == nullptr && !std::exchange(caller.was_held, false);
  if (is_new && !self.judge(connection, caller)) return caller.was_held ? MHD_YES : MHD_NO;
  return self.options_.handler(self.options_.handler_context, connection, path, method, version,
                               body, body_bytes, progress);
}

bool HttpGate::judge(MHD_Connection* connection, Caller& caller) {
  const bool asks = !options_.password.empty();
  const auto given = asks ? password_of(connection) : std::nullopt;
  const bool had_password = caller.has_password;
  caller.has_password = given && same_secret(*given, options_.password.get());
  bool must_wait = given && !caller.has_password;
  if (must_wait) guesses_.note_failure(caller.name, Error(Errc::kDenied, "wrong password"));
  if (caller.has_password && !had_password) must_wait = guesses_.suspects(caller.name);
  if (caller.established && !must_wait) return true;

  const std::lock_guard lock(mutex_);
  if (!asks || caller.has_password) {
    caller.established = true;
    if (caller.place) newcomers_.erase(*std::exchange(caller.place, std::nullopt));
  }
  if (!must_wait) return true;
  if (stopping_) return false;
  MHD_suspend_connection(connection);
  caller.was_held = true;
  held_.push_back({connection, Clock::now() + GuessLimiter::kDelay});
  changed_.notify_one();
  return false;
}

// The gate's own thread

void HttpGate::keep_time() {
  ::pthread_setname_np(::pthread_self(), "rocket-http");
  std::unique_lock lock(mutex_);
  for (;;) {
    const auto now = Clock::now();
    for (; !held_.empty() && (stopping_ || held_.front().until <= now); held_.pop_front()) {
      MHD_resume_connection(held_.front().connection);
    }
    if (stopping_) return;
    auto next = held_.empty() ? now + 1h : held_.front().until;
    if (connections_ >= options_.max_connections && !newcomers_.empty()) {
      make_room(now);
      next = std::min(next, now + kCheckWhenFull);
    }
    changed_.wait_until(lock, next);
  }
}

/// Callers that wait to be accepted cannot be counted, so it frees a good part of the port.
void HttpGate::make_room(Clock::time_point now) {
  std::size_t count = 0;
  for (; count <= options_.max_connections / 4 && !newcomers_.empty(); ++count) {
    if (newcomers_.front().since + kGraceWhenFull > now) break;
    Caller& caller = *newcomers_.front().caller;
    ::shutdown(caller.socket, SHUT_RDWR);
    caller.place.reset();
    newcomers_.pop_front();
  }
  if (count > 0)
    log_.warn("an HTTP port is full; dropped callers that had made no rightful request");
}

}  // namespace rocketnet::internal
