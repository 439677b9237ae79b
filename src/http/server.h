#pragma once

#include <microhttpd.h>

#include <memory>
#include <string_view>
#include <vector>

#include "tcp/port.h"

// What the suite's HTTP servers share, over libmicrohttpd.

namespace rocketnet::internal {

/// Destroying it closes the port and joins its threads.
using HttpDaemon = std::unique_ptr<MHD_Daemon, void (*)(MHD_Daemon*)>;

/// Serves `port`, whose socket it takes, with HTTPS if that `uses_tls`. `flags` and `options` are
/// libmicrohttpd's. Errors: those of `system_error`.
[[nodiscard]] Result<HttpDaemon> start_http(Port& port, const TlsOptions& tls, unsigned flags,
                                            MHD_AccessHandlerCallback handler, void* context,
                                            std::vector<MHD_OptionItem> options);

/// Whether the request has `secret` as its bearer token, or as the password of any user.
[[nodiscard]] bool bears_secret(MHD_Connection* request, std::string_view secret);

/// Whether the port asks for no password, or the request bears it.
[[nodiscard]] inline bool is_authorized(MHD_Connection* request, const Port& port) {
  return !port.asks_password || port.secret.empty() || bears_secret(request, port.secret);
}

inline constexpr const char* kPlainText = "text/plain; charset=utf-8";

/// Answers with a copy of `body`.
MHD_Result respond(MHD_Connection* request, unsigned status, std::string_view body,
                   const char* content_type = kPlainText);

}  // namespace rocketnet::internal
