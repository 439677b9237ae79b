#include <fmt/core.h>

#include <array>
#include <cstdlib>
#include <filesystem>
#include <fstream>
#include <map>

#include "base/fork.h"
#include "base/reloadable.h"
#include "base/system.h"
#include "base/text.h"
#include "rocketnet/log.h"
#include "rocketnet/reload.h"

namespace rocketnet {
namespace {

Failure wrong_length(std::string_view what) {
  return fail(Errc::kInvalidArgument, fmt::format("{} must hold 16 to 4,096 bytes; make one with: "
                                                  "(umask 077; openssl rand -hex 32 >secret)",
                                                  what));
}

/// Only a regular file can be read twice. A pipe would be empty, or make its reader wait.
bool is_stream(const std::string& path) {
  std::error_code ignored;
  return std::filesystem::is_other(path, ignored);
}

}  // namespace

Result<std::string> load_secret(const std::string& path) {
  std::array<char, 2 * kMaxSecretBytes> contents{};  // With room for white space.
  std::ifstream file(path, std::ios::binary);
  file.read(contents.data(), contents.size());
  const auto length = static_cast<std::size_t>(file.gcount());
  if (length < contents.size() && !file.eof()) {
    const Error why = internal::system_error("cannot read the secret file " + quote(path));
    return fail(Errc::kInvalidArgument, why.message());
  }
  std::string_view secret(contents.data(), length);
  // Windows programs start a file with one of these marks.
  if (secret.starts_with("\xEF\xBB\xBF")) secret.remove_prefix(3);
  if ((secret.starts_with("\xFF\xFE") || secret.starts_with("\xFE\xFF")) &&
      secret.substr(2, 2).find('\0') != std::string_view::npos) {
    return fail(Errc::kInvalidArgument,
                fmt::format("the secret file {} is in UTF-16; save it as UTF-8", quote(path)));
  }
  secret = internal::trim(secret);
  if (secret.size() < kMinSecretBytes || secret.size() > kMaxSecretBytes ||
      length == contents.size()) {
    return wrong_length("the secret file " + quote(path));
  }
  return std::string(secret);
}

struct Secret::State {
  /// The file, and the secret that was given beside it.
  using Source = std::pair<std::string, std::string>;

  State(const std::string& file, const std::string& first)
      : value(first, [file, first, fixed = file.empty() || is_stream(file)] {
          return fixed ? first : load_secret(file);
        }) {}

  /// Returns the one that is in use for `source`. If there is none, `offered` becomes that.
  static std::shared_ptr<const State> share(const Source& source,
                                            const std::shared_ptr<const State>& offered) {
    struct Entry {
      std::weak_ptr<const State> state;
      internal::ForkDetector fork_detector;
    };
    static auto* const in_use = new std::map<Source, Entry>;  // Workers may dial during exit.
    const std::lock_guard lock(internal::process_mutex<State>());
    std::erase_if(*in_use, [](const auto& entry) {
      return entry.second.state.expired() || entry.second.fork_detector.in_child();
    });
    std::weak_ptr<const State>& known = (*in_use)[source].state;
    if (auto state = known.lock()) return state;
    known = offered;
    return offered;
  }

  internal::Reloadable<std::string> value;
};

Result<Secret> Secret::of(const NetworkOptions& options) {
  const std::string& given = options.secret;
  const char* const variable = given.empty() && options.secret_file.empty()
                                   ? ::secure_getenv("ROCKET_SECRET_FILE")
                                   : nullptr;
  const std::string file = variable != nullptr ? variable : options.secret_file;
  Secret secret;
  if (given.empty() && file.empty()) return secret;
  if (!given.empty() && (given.size() < kMinSecretBytes || given.size() > kMaxSecretBytes)) {
    return wrong_length("the secret");
  }
  secret.state_ = State::share({file, given}, nullptr);
  if (secret.state_) return secret;
  const auto first = given.empty() ? load_secret(file) : given;
  if (!first) {
    return fail(variable != nullptr ? first.error().within("ROCKET_SECRET_FILE") : first.error());
  }
  secret.state_ = State::share({file, given}, std::make_shared<const State>(file, *first));
  return secret;
}

std::string Secret::get() const { return state_ ? state_->value.get() : std::string(); }

}  // namespace rocketnet
