#pragma once

#include <microhttpd.h>

#include <memory>
#include <vector>

#include "http/request.h"

namespace rocketnet::internal {

/// A running HTTP server.
struct HttpServer {
  std::string url;               ///< Such as "https://127.0.0.1:8080".
  std::shared_ptr<void> daemon;  ///< Destroying it closes the port and joins its threads.
};

/// Serves `port`, with HTTPS if that `uses_tls`, behind an `HttpAdmission`. `flags` and `options`
/// are libmicrohttpd's. Errors: kInvalidArgument (the certificate), kLimit (no thread), and those
/// of `system_error`.
[[nodiscard]] Result<HttpServer> start_http(Port port, const TlsOptions& tls, unsigned flags,
                                            unsigned max_connections, http::Handlers handlers,
                                            std::vector<MHD_OptionItem> options);

}  // namespace rocketnet::internal
