#include "deception/settings.h"

#include <strings.h>
#include <sys/socket.h>

#include <algorithm>
#include <cstdlib>
#include <cstring>

#include "common/protocol.h"
#include "common/seccomp.h"

namespace libception::shim {
namespace {

const char* skip_spaces(const char* text) { return text + std::strspn(text, " \t\r\n"); }

bool is_word(const char* text, const char* word) {
  const std::size_t length = std::strlen(word);
  text = skip_spaces(text);
  return ::strncasecmp(text, word, length) == 0 && *skip_spaces(text + length) == '\0';
}

bool is_any(const char* text, std::initializer_list<const char*> words) {
  return std::ranges::any_of(words, [&](const char* word) { return is_word(text, word); });
}

const char* variable(const char* name) {
  const char* const value = ::secure_getenv(name);
  return value == nullptr || is_word(value, "") ? nullptr : value;
}

/// Reads "4194304", "512k" or "1.5 MiB", as the commands do. Returns 0 for anything else.
std::uint64_t parse_window(const char* text) {
  char* rest = nullptr;
  double bytes = std::strtod(text, &rest);
  const char* unit = skip_spaces(rest);
  const bool kibi = *unit == 'k' || *unit == 'K';
  if (kibi || *unit == 'm' || *unit == 'M') {
    bytes *= kibi ? 1 << 10 : 1 << 20;
    ++unit;
    if (*unit == 'i' || *unit == 'I') ++unit;
  }
  const bool sensible = bytes >= kGranule && bytes <= kLargestWindow;
  if (!sensible || !(is_word(unit, "") || is_word(unit, "b"))) return 0;
  return round_up(static_cast<std::uint64_t>(bytes), kGranule);
}

}  // namespace

bool read_environment(Settings& settings) {
  if (const char* const filters = variable(kSeccompVariable)) {
    char* rest = nullptr;
    settings.seccomp_filters = static_cast<unsigned>(std::strtoul(filters, &rest, 10));
    if (!is_word(rest, "")) return false;
  }
  if (const char* const mode = variable(kModeVariable)) {
    if (!is_word(mode, "prefetch")) return false;
    const char* const window = variable(kWindowVariable);
    settings.own_window = window == nullptr ? kUsualWindow : parse_window(window);
    const char* const solid_state = variable(kSolidStateVariable);
    settings.solid_state =
        solid_state != nullptr && is_any(solid_state, {"on", "yes", "true", "1"});
    return settings.own_window != 0 && (solid_state == nullptr || settings.solid_state ||
                                        is_any(solid_state, {"off", "no", "false", "0"}));
  }
  const char* path = variable(kSocketVariable);
  if (path == nullptr) path = kSystemSocket;
  const std::size_t length = std::strlen(path);
  if (length >= sizeof settings.socket.sun_path) return false;
  settings.socket.sun_family = AF_UNIX;
  std::memcpy(settings.socket.sun_path, path, length);
  std::memcpy(settings.status_path.data(), path, length);
  std::memcpy(settings.status_path.data() + length, kStatusSuffix, std::strlen(kStatusSuffix));
  return true;
}

}  // namespace libception::shim
