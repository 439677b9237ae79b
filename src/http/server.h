#pragma once

#include <microhttpd.h>

#include <memory>
#include <vector>

#include "http/request.h"

// Helpers over libmicrohttpd that the suite's HTTP servers share.

namespace rocketnet::internal {

/// A running HTTP server. Destroying it closes the port and joins its threads.
using HttpDaemon = std::unique_ptr<void, void (*)(void*)>;

/// Serves `port`, with HTTPS if that `uses_tls`, behind an `HttpAdmission`. It takes the port's
/// socket, and the port must outlive it. `flags` and `options` are libmicrohttpd's. Errors:
/// kInvalidArgument (the certificate), and those of `system_error`.
[[nodiscard]] Result<HttpDaemon> start_http(Port& port, const TlsOptions& tls, unsigned flags,
                                            unsigned max_connections, http::Handlers handlers,
                                            std::vector<MHD_OptionItem> options);

}  // namespace rocketnet::internal
