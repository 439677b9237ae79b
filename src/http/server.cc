#include "http/server.h"

#include "base/fork.h"
#include "base/thread.h"
#include "http/admission.h"

namespace rocketnet::internal {
namespace {

struct RunningDaemon {
  RunningDaemon(Port served, http::Handlers given, HttpAdmission::Options rules)
      : port(std::move(served)), handlers(std::move(given)), admission(std::move(rules)) {}
  ~RunningDaemon() {
    admission.stop();
    if (daemon != nullptr) MHD_stop_daemon(daemon);
  }

  static MHD_Result on_request(void* running, MHD_Connection* connection, const char* path,
                               const char* method, const char* /*version*/, const char* piece,
                               std::size_t* piece_bytes, void** state) {
    RunningDaemon& self = *static_cast<RunningDaemon*>(running);
    if (*state == nullptr) {
      if (const auto stopped = self.admission.screen(connection)) return *stopped;
    }
    const auto body = std::as_bytes(std::span(piece, std::exchange(*piece_bytes, 0)));
    return http::advance_request(self.handlers, {connection, method, path, self.port}, body,
                                 *state);
  }

  Port port;
  const http::Handlers handlers;
  HttpAdmission admission;
  MHD_Daemon* daemon = nullptr;
};

}  // namespace

Result<HttpServer> start_http(Port port, const TlsOptions& tls, unsigned flags,
                              unsigned max_connections, http::Handlers handlers,
                              std::vector<MHD_OptionItem> options) {
  HttpAdmission::Options admission{.secret = port.asks_password ? port.secret : Secret(),
                                   .max_connections = max_connections,
                                   .on_connection = handlers.on_connection};
  // A program that holds a credential can still guard its metrics with that one's password.
  if (!admission.secret.keys()->is_credential()) {
    if (const auto root = admission.secret.require_root(); !root) return fail(root.error());
  }
  if (!admission.secret.empty()) flags |= MHD_ALLOW_SUSPEND_RESUME;
  PemIdentity identity;
  if (port.uses_tls()) {
    auto settings = Reloadable<HttpsSettings>::create([tls] { return HttpsSettings::load(tls); });
    if (!settings) return fail(settings.error());
    admission.tls = std::move(*settings);
    // It will not start without a certificate of its own, though `HttpAdmission` replaces that.
    identity = admission.tls->get().identity();
    flags |= MHD_USE_TLS;
    options.insert(options.end(), {{MHD_OPTION_HTTPS_MEM_CERT, 0, identity.certificate.data()},
                                   {MHD_OPTION_HTTPS_MEM_KEY, 0, identity.key.data()}});
  }
  const std::string where = port.host_and_port();
  // Stopping it in a child would shut the parent's sockets down, and wait for the parent's threads.
  const auto made = catch_errors([&] {
    return make_fork_safe<RunningDaemon>(std::move(port), std::move(handlers),
                                         std::move(admission));
  });
  if (!made) return fail(made.error());
  const std::shared_ptr<RunningDaemon>& running = *made;
  options.insert(
      options.end(),
      {{MHD_OPTION_NOTIFY_CONNECTION,
        reinterpret_cast<std::intptr_t>(&HttpAdmission::on_connection), &running->admission},
       {MHD_OPTION_NOTIFY_COMPLETED, reinterpret_cast<std::intptr_t>(&http::end_request), nullptr},
       {MHD_OPTION_CONNECTION_LIMIT, max_connections, nullptr},
       {MHD_OPTION_LISTEN_SOCKET, running->port.socket.release(), nullptr},
       {MHD_OPTION_END, 0, nullptr}});
  running->daemon =
      MHD_start_daemon(flags, 0, nullptr, nullptr, RunningDaemon::on_request, running.get(),
                       MHD_OPTION_ARRAY, options.data(), MHD_OPTION_END);
  if (running->daemon == nullptr) return fail(system_error("cannot serve HTTP at " + where));
  return HttpServer{(running->port.uses_tls() ? "https://" : "http://") + where, running};
}

}  // namespace rocketnet::internal
