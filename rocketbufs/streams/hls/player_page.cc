#include "streams/hls/player_page.h"

#include <fmt/core.h>

#include <algorithm>
#include <cstring>
#include <filesystem>
#include <fstream>
#include <sstream>

#include "streams/protocol.h"

namespace rs::internal {

// The build makes these from the files in the folder `page`.
extern const std::string_view kIndexHtml, kPageCss, kPageJs, kPlayerJs, kIconSvg;

namespace {

constexpr const char* kScriptType = "text/javascript; charset=utf-8";
constexpr std::uintmax_t kMaxPlayerScriptBytes = 16 * kMiB;

/// The hash that the default script must have for a browser to run it, so the CDN is not trusted.
/// It is `openssl dgst -sha384 -binary hls.min.js | base64`, and the page's test checks it.
constexpr std::string_view kDefaultPlayerIntegrity =
    "sha384-OYXwUsBNRex9vwWB4Qxhv5BJQXmysScivKT6Q/AC3xiCOcczxtUcVMrTZ4DbM7M2";

/// Where the browser gets hls.js.
struct PlayerSource {
  std::string url;
  std::string policy_source;        ///< What `script-src` needs to allow it, besides 'self'.
  std::optional<std::string> body;  ///< Set if the edge serves the script.
};

Result<PlayerSource> player_from_url(const std::string& url, std::size_t host_start) {
  const std::size_t host_end = std::min(url.find_first_of("/?#", host_start), url.size());
  const std::string_view host = std::string_view(url).substr(host_start, host_end - host_start);
  const auto is_host_character = [](unsigned char c) {
    return std::isalnum(c) != 0 || c == '.' || c == '-' || c == ':';
  };
  // A security policy can name no other host, and a password would be shown to every viewer.
  if (host.empty() || !std::ranges::all_of(host, is_host_character)) {
    return fail(Errc::kInvalidArgument,
                "the URL needs a host name or an IPv4 address, and no password");
  }
  const bool has_scheme = !url.starts_with("//");
  return PlayerSource{url, has_scheme ? url.substr(0, host_end) : std::string(host), {}};
}

Result<PlayerSource> player_from_file(const std::string& path) {
  const auto refuse = [](std::string_view cause) {
    return fail(Errc::kInvalidArgument,
                fmt::format("{}; give the file hls.min.js, or an http(s):// URL of it", cause));
  };
  std::error_code error;
  const std::uintmax_t bytes = std::filesystem::file_size(path, error);
  if (error) return refuse(error.message());
  if (bytes > kMaxPlayerScriptBytes) return refuse("the file is larger than 16 MiB");
  const std::ifstream file(path, std::ios::binary);
  if (!file) return refuse(std::generic_category().message(errno));
  std::ostringstream text;
  text << file.rdbuf();
  // Every viewer can read this file, so a key or a secret that is named by mistake must not pass.
  if (text.view().find("Hls") == std::string_view::npos ||
      text.view().find("function") == std::string_view::npos) {
    return refuse("the file is not hls.js");
  }
  return PlayerSource{"hls.js", "", std::move(text).str()};
}

Result<PlayerSource> find_player(const std::string& where) {
  for (const std::string_view start : {"https://", "http://", "//"}) {
    if (strncasecmp(where.c_str(), start.data(), start.size()) == 0) {
      return player_from_url(where, start.size());
    }
  }
  return player_from_file(where);
}

void fill_attribute(std::string& html, std::string_view slot, std::string_view text) {
  std::string escaped;
  for (const char c : text) {
    const bool is_markup = std::string_view("&<>\"'").find(c) != std::string_view::npos;
    escaped += is_markup ? fmt::format("&#{};", int{c}) : std::string(1, c);
  }
  html.replace(html.find(slot), slot.size(), escaped);
}

}  // namespace

PlayerPage::PlayerPage(const std::string& player_script) {
  PlayerSource player =
      rocketnet::must(find_player(player_script).map_error([&](const Error& error) {
        return error.within("hls-js " + quote(player_script));
      }));
  const bool is_default = player_script == EdgeOptions().player_script;
  std::string html(kIndexHtml);
  fill_attribute(html, "{{integrity}}", is_default ? kDefaultPlayerIntegrity : "");
  fill_attribute(html, "{{player}}", player.url);

  add_file("/", "text/html; charset=utf-8", std::move(html));
  add_file("/page.css", "text/css; charset=utf-8", std::string(kPageCss));
  add_file("/page.js", kScriptType, std::string(kPageJs));
  add_file("/player.js", kScriptType, std::string(kPlayerJs));
  add_file("/icon.svg", "image/svg+xml", std::string(kIconSvg));
  if (player.body) add_file("/hls.js", kScriptType, std::move(*player.body));

  // hls.js makes its worker and its media source from blobs. A playlist may hold its key, or name
  // a key server. The CDN of the default script serves anyone's code, so only that file is allowed.
  security_policy_ = fmt::format(
      "default-src 'none'; script-src 'self' {}; style-src 'self'; img-src 'self'; "
      "connect-src 'self' https: data:; media-src 'self' https: data: blob:; worker-src blob:; "
      "base-uri 'none'; form-action 'none'",
      is_default ? player.url : player.policy_source);
}

void PlayerPage::add_file(const char* path, const char* content_type, std::string body) {
  std::string etag = fmt::format("\"{:x}\"", std::hash<std::string>()(body));
  files_.emplace(path, File{content_type, std::move(body), std::move(etag)});
}

std::optional<Reply> PlayerPage::serve(const Request& request) const {
  if (request.path.rfind('/') != 0) return std::nullopt;
  const auto found = files_.find(request.path);
  if (found == files_.end()) return std::nullopt;
  const File& file = found->second;
  const bool is_held = request.header("If-None-Match").find(file.etag) != std::string_view::npos;
  // The body is streamed, so that no connection holds a copy of the whole file.
  const auto read = [&file](std::size_t offset, rocketnet::MutableBytes piece) {
    std::memcpy(piece.data(), file.body.data() + offset, piece.size());
    return true;
  };
  Reply reply{MHD_HTTP_OK,
              {{"Content-Type", file.content_type},
               {"Cache-Control", "no-cache"},
               {"ETag", file.etag},
               {"Content-Security-Policy", security_policy_},
               {"Referrer-Policy", "no-referrer"}},
              Reply::StreamedBody{file.body.size(), read}};
  if (is_held) reply.status = MHD_HTTP_NOT_MODIFIED;
  return reply;
}

}  // namespace rs::internal
