#include "http/admission.h"

#include <fmt/core.h>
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

Failure no_password() {
  return fail(Errc::kDenied,
              "give a password, in the header Authorization: Bearer PASSWORD or in the URL; "
              "`rocketnet password --secret-file FILE` prints it");
}

}  // namespace

/// One connection. Only the thread that serves it writes here, except to `place`.
struct HttpAdmission::Client {
  int socket = -1;
  std::string name{};
  std::optional<HttpsSettings> tls{};
  std::optional<std::list<Pending>::iterator> place{};  ///< Guarded by `mutex_`.
  bool established = false;                             ///< It has made an authorized request.
  Result<Rights> rights = Rights::root();               ///< Those of its present request.
  bool was_delayed = false;
};

HttpAdmission::HttpAdmission(Options options)
    : options_(std::move(options)),
      on_reload_([this] {
        const std::lock_guard lock(mutex_);
        review_is_due_ = true;
        changed_.notify_one();
        return Result<void>();
      }),
      timer_thread_(std::bind_front(&HttpAdmission::run_timers, this)) {}

HttpAdmission::Client* HttpAdmission::client_of(MHD_Connection* connection) {
  return static_cast<Client*>(
      MHD_get_connection_info(connection, MHD_CONNECTION_INFO_SOCKET_CONTEXT)->socket_context);
}

const Result<Rights>& HttpAdmission::rights_of(MHD_Connection* connection) {
  return client_of(connection)->rights;
}

std::string_view HttpAdmission::name_of(MHD_Connection* connection) {
  return client_of(connection)->name;
}

// Connections

void HttpAdmission::on_connection(void* admission, MHD_Connection* connection, void** context,
                                  MHD_ConnectionNotificationCode event) {
  HttpAdmission& self = *static_cast<HttpAdmission*>(admission);
  if (event == MHD_CONNECTION_NOTIFY_STARTED) {
    Client* const client = self.open(connection);
    *context = client;
    if (self.options_.on_connection) self.options_.on_connection(client->socket);
  } else {
    self.close(static_cast<Client*>(std::exchange(*context, nullptr)));
  }
}

HttpAdmission::Client* HttpAdmission::open(MHD_Connection* connection) {
  // Each answer of libmicrohttpd's is valid only until the next question.
  auto client = std::make_unique<Client>();
  client->socket =
      MHD_get_connection_info(connection, MHD_CONNECTION_INFO_CONNECTION_FD)->connect_fd;
  if (!options_.secret.empty()) {
    client->rights = no_password();
    client->name = name_of_caller(
        MHD_get_connection_info(connection, MHD_CONNECTION_INFO_CLIENT_ADDRESS)->client_addr);
  }
  if (options_.tls && !client->tls.emplace(options_.tls->get()).attach(session_of(connection))) {
    ::shutdown(client->socket, SHUT_RDWR);
  }
  const std::lock_guard lock(mutex_);
  client->place = pending_.insert(pending_.end(), {client.get(), Clock::now()});
  if (++connections_ >= options_.max_connections) changed_.notify_one();
  return client.release();
}

/// libmicrohttpd closes the socket only after this, so `make_room` never has a stale one.
void HttpAdmission::close(Client* client) {
  const std::unique_ptr<Client> owned(client);
  const std::lock_guard lock(mutex_);
  if (client->place) pending_.erase(*client->place);
  admitted_.erase(client);
  --connections_;
}

// Requests

std::optional<MHD_Result> HttpAdmission::screen(MHD_Connection* connection) {
  Client& client = *client_of(connection);
  if (std::exchange(client.was_delayed, false) || authenticate(connection, client))
    return std::nullopt;
  return client.was_delayed ? MHD_YES : MHD_NO;
}

bool HttpAdmission::check_password(Client& client, const std::string& password) {
  client.rights = options_.secret.keys()->check_password(password);
  if (!client.rights) {
    guesses_.note_failure(client.name, client.rights.error());
    return false;
  }
  // Under the lock, a reload comes either before this check or before a review that sees the
  // client.
  const std::lock_guard lock(mutex_);
  if (const auto standing = options_.secret.keys()->check_standing(*client.rights); !standing) {
    log_.refused(client.name, standing.error());
    client.rights = fail(standing.error());
    return true;
  }
  admitted_[&client] = *client.rights;
  const auto& expires = client.rights->terms().expires;
  if (expires && (!next_expiry_ || *expires < *next_expiry_)) {
    next_expiry_ = expires;
    changed_.notify_one();
  }
  return true;
}

bool HttpAdmission::authenticate(MHD_Connection* connection, Client& client) {
  bool must_wait = false;
  if (!options_.secret.empty()) {
    const bool had_password = client.rights.has_value();
    client.rights = no_password();
    if (const auto given = password_of(connection)) {
      must_wait =
          !check_password(client, *given) || (!had_password && guesses_.suspects(client.name));
    }
  }
  if (client.established && !must_wait) return true;

  const std::lock_guard lock(mutex_);
  if (client.rights) {
    client.established = true;
    if (client.place) pending_.erase(*std::exchange(client.place, std::nullopt));
  }
  if (!must_wait) return true;
  if (stopping_) return false;
  MHD_suspend_connection(connection);
  client.was_delayed = true;
  delayed_.push_back({connection, Clock::now() + GuessLimiter::kDelay});
  changed_.notify_one();
  return false;
}

// The timer thread

void HttpAdmission::run_timers(const std::stop_token& stop) {
  ::pthread_setname_np(::pthread_self(), "rocket-http");
  const std::stop_callback on_stop(stop, [this] {
    const std::lock_guard lock(mutex_);
    stopping_ = true;
    changed_.notify_one();
  });
  std::unique_lock lock(mutex_);
  for (;;) {
    const auto now = Clock::now();
    for (; !delayed_.empty() && (stopping_ || delayed_.front().until <= now);
         delayed_.pop_front()) {
      MHD_resume_connection(delayed_.front().connection);
    }
    if (stopping_) return;
    auto next = delayed_.empty() ? now + 1h : delayed_.front().until;
    if (connections_ >= options_.max_connections && !pending_.empty()) {
      make_room(now);
      next = std::min(next, now + kCheckWhenFull);
    }
    const auto today = std::chrono::system_clock::now();
    if (review_is_due_ || (next_expiry_ && today >= *next_expiry_)) review_standing();
    // The wait does not follow a change of the system's clock, so it is kept short.
    if (next_expiry_) next = std::min(next, now + std::min<Duration>(*next_expiry_ - today, 1min));
    changed_.wait_until(lock, next);
  }
}

void HttpAdmission::review_standing() {
  review_is_due_ = false;
  next_expiry_.reset();
  const auto keys = options_.secret.keys();
  std::erase_if(admitted_, [&](const auto& entry) {
    const Client& client = *entry.first;
    if (const auto standing = keys->check_standing(entry.second); !standing) {
      log_.warn(
          fmt::format("dropped the HTTP client {}: {}", client.name, standing.error().message()));
      ::shutdown(client.socket, SHUT_RDWR);
      return true;
    }
    const auto& expires = entry.second.terms().expires;
    if (expires && (!next_expiry_ || *expires < *next_expiry_)) next_expiry_ = expires;
    return false;
  });
}

/// Callers that wait to be accepted cannot be counted, so it frees a good part of the port.
void HttpAdmission::make_room(Clock::time_point now) {
  std::size_t count = 0;
  for (; count <= options_.max_connections / 4 && !pending_.empty(); ++count) {
    if (pending_.front().since + kGraceWhenFull > now) break;
    Client& client = *pending_.front().client;
    ::shutdown(client.socket, SHUT_RDWR);
    client.place.reset();
    pending_.pop_front();
  }
  if (count > 0)
    log_.warn("an HTTP port is full; dropped callers that had made no authorized request");
}

}  // namespace rocketnet::internal
