#pragma once

#include <microhttpd.h>

#include <memory>
#include <string_view>
#include <vector>

#include "transport/tcp/port.h"

// Helpers over libmicrohttpd that the suite's HTTP servers share.

namespace rocketnet::internal {

/// A running HTTP server. Destroying it closes the port and joins its threads.
using HttpDaemon = std::unique_ptr<void, void (*)(void*)>;

/// Serves `port`, whose socket it takes, with HTTPS if that `uses_tls`, behind an `HttpAdmission`.
/// `flags` and `options` are libmicrohttpd's; a connection's socket context is not to be had.
/// Errors: kInvalidArgument (the certificate), and those of `system_error`.
[[nodiscard]] Result<HttpDaemon> start_http(Port& port, const TlsOptions& tls, unsigned flags,
                                            MHD_AccessHandlerCallback handler, void* context,
                                            std::vector<MHD_OptionItem> options);

/// Whether the port asks for no password, or the request has the secret as its bearer token or as
/// the password of any user. A wrong one has been logged and held back before the handler runs.
[[nodiscard]] bool is_authorized(MHD_Connection* request, const Port& port);

inline constexpr const char* kPlainText = "text/plain; charset=utf-8";

/// Answers with a copy of `body`.
MHD_Result respond(MHD_Connection* request, unsigned status, std::string_view body,
                   const char* content_type = kPlainText);
/// Answers with `body`, which it takes over. If that is null, the connection is closed.
MHD_Result respond(MHD_Connection* request, unsigned status, MHD_Response* body,
                   const char* content_type);

}  // namespace rocketnet::internal
