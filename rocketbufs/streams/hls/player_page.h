#pragma once

#include <map>
#include <optional>
#include <string>
#include <string_view>

#include "streams/hls/web_server.h"

namespace rs::internal {

/// The web page that lists an edge's streams and plays one. Its source is in the folder `page`.
/// Any thread may use it.
class PlayerPage {
 public:
  /// `player_script` is as in `EdgeOptions`. Throws `rocketnet::Exception` (kInvalidArgument).
  explicit PlayerPage(const std::string& player_script);

  /// Answers a GET or HEAD of one of the page's files. The page must outlive the reply. Each path
  /// has one part, so none can hide a stream's file.
  [[nodiscard]] std::optional<Reply> serve(const Request& request) const;

 private:
  struct File {
    const char* content_type;
    std::string body;
    std::string etag;
  };

  void add_file(const char* path, const char* content_type, std::string body);

  std::map<std::string_view, File> files_;
  std::string security_policy_;
};

}  // namespace rs::internal
