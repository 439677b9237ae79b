#include "http/server.h"

#include "base/fork.h"
#include "http/admission.h"

namespace rocketnet::internal {
namespace {

struct RunningDaemon {
  explicit RunningDaemon(HttpAdmission::Options options) : admission(std::move(options)) {}

  static void stop(void* running) {
    std::unique_ptr<RunningDaemon> self(static_cast<RunningDaemon*>(running));
    // Stopping it would shut the parent's sockets down, and wait for the parent's threads.
    if (self->fork_detector.in_child()) return never_destroy(std::move(self));
    self->admission.stop();
    if (self->daemon != nullptr) MHD_stop_daemon(self->daemon);
  }

  HttpAdmission admission;
  MHD_Daemon* daemon = nullptr;
  ForkDetector fork_detector;
};

/// Moves the options that `HttpAdmission` handles from `options` to `admission`.
void take_admission_options(std::vector<MHD_OptionItem>& options,
                            HttpAdmission::Options& admission) {
  for (const MHD_OptionItem& item : options) {
    if (item.option == MHD_OPTION_CONNECTION_LIMIT) admission.max_connections = item.value;
    if (item.option != MHD_OPTION_NOTIFY_CONNECTION) continue;
    // NOLINTNEXTLINE(performance-no-int-to-ptr): that is how libmicrohttpd takes a function.
    admission.observer = reinterpret_cast<MHD_NotifyConnectionCallback>(item.value);
    admission.observer_context = item.ptr_value;
  }
  std::erase_if(options,
                [](const auto& item) { return item.option == MHD_OPTION_NOTIFY_CONNECTION; });
}

}  // namespace

Result<HttpDaemon> start_http(Port& port, const TlsOptions& tls, unsigned flags,
                              MHD_AccessHandlerCallback handler, void* context,
                              std::vector<MHD_OptionItem> options) {
  HttpAdmission::Options admission{.password = port.asks_password ? port.secret : Secret(),
                                   .handler = handler,
                                   .handler_context = context};
  take_admission_options(options, admission);
  if (!admission.password.empty()) flags |= MHD_ALLOW_SUSPEND_RESUME;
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
  HttpDaemon owner(new RunningDaemon(std::move(admission)), RunningDaemon::stop);
  auto& running = *static_cast<RunningDaemon*>(owner.get());
  options.insert(options.end(), {{MHD_OPTION_NOTIFY_CONNECTION,
                                  reinterpret_cast<std::intptr_t>(&HttpAdmission::on_connection),
                                  &running.admission},
                                 {MHD_OPTION_LISTEN_SOCKET, port.socket.release(), nullptr},
                                 {MHD_OPTION_END, 0, nullptr}});
  running.daemon =
      MHD_start_daemon(flags, 0, nullptr, nullptr, HttpAdmission::on_request, &running.admission,
                       MHD_OPTION_ARRAY, options.data(), MHD_OPTION_END);
  if (running.daemon == nullptr) {
    return fail(system_error("cannot serve HTTP at " + port.host_and_port()));
  }
  return owner;
}

bool is_authorized(MHD_Connection* request, const Port& port) {
  return !port.asks_password || port.secret.empty() || HttpAdmission::has_password(request);
}

MHD_Result respond(MHD_Connection* request, unsigned status, std::string_view body,
                   const char* content_type) {
  return respond(request, status,
                 MHD_create_response_from_buffer(body.size(), const_cast<char*>(body.data()),
                                                 MHD_RESPMEM_MUST_COPY),
                 content_type);
}

MHD_Result respond(MHD_Connection* request, unsigned status, MHD_Response* body,
                   const char* content_type) {
  const std::unique_ptr<MHD_Response, void (*)(MHD_Response*)> response(body, MHD_destroy_response);
  if (!response) return MHD_NO;
  MHD_add_response_header(response.get(), MHD_HTTP_HEADER_CONTENT_TYPE, content_type);
  MHD_add_response_header(response.get(), MHD_HTTP_HEADER_CACHE_CONTROL, "no-store");
  MHD_add_response_header(response.get(), "X-Content-Type-Options", "nosniff");
  if (status == MHD_HTTP_UNAUTHORIZED) {
    MHD_add_response_header(response.get(), MHD_HTTP_HEADER_WWW_AUTHENTICATE,
                            "Basic realm=\"rocket\"");
  }
  if (status == MHD_HTTP_METHOD_NOT_ALLOWED) {
    MHD_add_response_header(response.get(), MHD_HTTP_HEADER_ALLOW, "GET, HEAD");
  }
  return MHD_queue_response(request, status, response.get());
}

}  // namespace rocketnet::internal
