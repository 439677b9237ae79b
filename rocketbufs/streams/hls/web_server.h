#pragma once

#include <functional>
#include <memory>
#include <string>
#include <vector>

#include "http/server.h"
#include "http/unsent_texts.h"
#include "rocketbufs/hls.h"

namespace rs::internal {

using rocketnet::http::BodySink;
using rocketnet::http::HandlerResult;
using rocketnet::http::method_not_allowed;
using rocketnet::http::Reply;
using rocketnet::http::Request;
using rocketnet::http::SharedText;
using rocketnet::http::text_reply;
using rocketnet::http::UnsentTexts;

class SocketRelay;

/// An HTTP server that runs until destroyed. The handler runs on any of its threads.
class WebServer {
 public:
  using Handler = std::function<HandlerResult(const Request&)>;

  enum class Role {
    kUploads,  ///< Large buffers, and beyond loopback a secret.
    kViewers,  ///< Small buffers, open to all.
  };

  /// Throws `rocketnet::Exception`.
  WebServer(const HttpOptions& options, const rocketnet::NetworkOptions& network, Role role,
            Handler handler);
  WebServer(const WebServer&) = delete;
  WebServer& operator=(const WebServer&) = delete;
  ~WebServer();

  [[nodiscard]] std::vector<std::string> urls() const;

 private:
  std::unique_ptr<SocketRelay> relay_;  ///< Only a server of uploads has one.
  std::vector<rocketnet::internal::HttpServer> listeners_;
};

}  // namespace rs::internal
