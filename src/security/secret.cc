#include <fmt/core.h>

#include <array>
#include <cstdlib>
#include <filesystem>
#include <fstream>
#include <map>
#include <tuple>

#include "base/fork.h"
#include "base/system.h"
#include "base/text.h"
#include "rocketnet/log.h"
#include "rocketnet/reload.h"
#include "security/credential.h"
#include "security/keyring.h"

namespace rocketnet {
namespace {

using internal::Keyring;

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

/// A list that cannot be understood is an error, since skipping a line would let its name in.
Result<Keyring::Names> load_revoked(const std::string& path, bool may_be_absent) {
  namespace fs = std::filesystem;
  std::error_code ignored;  // Opening it then fails, and says why.
  Keyring::Names names;
  if (may_be_absent && fs::symlink_status(path, ignored).type() == fs::file_type::not_found) {
    return names;
  }
  if (is_stream(path)) {
    return fail(Errc::kInvalidArgument,
                quote(path) + " cannot be reread; keep the revoked names in a regular file");
  }
  std::ifstream file(path, std::ios::binary);
  std::array<char, 1024> line{};
  for (std::size_t number = 1; file.getline(line.data(), line.size()); ++number) {
    std::string_view name(line.data(),
                          static_cast<std::size_t>(file.gcount()) - (file.eof() ? 0 : 1));
    if (name.starts_with("\xEF\xBB\xBF")) name.remove_prefix(3);
    name = internal::trim(name.substr(0, name.find('#')));
    if (name.empty()) continue;
    if (const auto valid = internal::check_name(name); !valid) {
      return fail(valid.error().within(fmt::format("line {} of {}", number, quote(path))));
    }
    names.insert(internal::folded(name));
  }
  if (file.eof()) return names;
  const std::string what = "cannot read the revoked names in " + quote(path);
  if (file.is_open() && !file.bad()) {
    return fail(Errc::kInvalidArgument, what + ": a line is too long; write one name on each");
  }
  return fail(Errc::kInvalidArgument, internal::system_error(what).message());
}

Failure not_a_root(const Keyring& keys) {
  return fail(Errc::kInvalidArgument,
              fmt::format("a server needs the root secret, but was given the credential {}, which "
                          "is for clients; give it the file that the credential was granted from",
                          quote(keys.rights().name())));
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
  if (const auto keys = Keyring::parse(secret); !keys) {
    return fail(keys.error().within("the secret file " + quote(path)));
  }
  return std::string(secret);
}

struct Secret::State {
  struct Source {
    std::string file;
    std::string given;  ///< The secret that was given beside the file.
    std::string revoked_file;

    bool operator<(const Source& other) const {
      return std::tie(file, given, revoked_file) <
             std::tie(other.file, other.given, other.revoked_file);
    }
  };

  State(Source from, std::string first)
      : source(std::move(from)),
        is_fixed(source.file.empty() || is_stream(source.file)),
        text(std::move(first)) {}

  /// Errors: kInvalidArgument.
  static Result<std::shared_ptr<State>> create(const Source& source, const std::string& first) {
    const auto state = std::make_shared<State>(source, first);
    if (const auto valid = state->install(first, {}); !valid) return fail(valid.error());
    // A client has no use for the list, so only `require_root` insists on it.
    (void)state->reread_revoked();
    // Two hooks, so that a bad secret file does not hold up a revocation.
    state->secret_hook.emplace(std::bind_front(&State::reread_secret, state.get()));
    state->revoked_hook.emplace(std::bind_front(&State::reread_revoked, state.get()));
    return state;
  }

  Result<void> reread_secret() {
    if (is_fixed) return {};
    const auto next = load_secret(source.file);
    if (!next) return fail(next.error());
    std::unique_lock lock(mutex);
    if (*next == text) return {};
    if (auto installed = install(*next, keys->revoked()); !installed) return installed;
    const std::size_t roots = keys->roots().size();
    lock.unlock();
    log(LogLevel::kInfo, fmt::format("{} now holds {}", quote(source.file),
                                     roots == 0   ? "a credential"
                                     : roots == 1 ? "one root"
                                                  : "two roots"));
    return {};
  }

  Result<void> reread_revoked() {
    const bool is_default = source.revoked_file.empty();
    if (is_default && is_fixed) return {};
    return load_revoked(is_default ? source.file + ".revoked" : source.revoked_file, is_default)
        .and_then([&](Keyring::Names names) {
          const std::lock_guard lock(mutex);
          knows_revoked = true;
          return install(text, std::move(names));
        });
  }

  /// The caller holds `mutex`.
  Result<void> install(const std::string& next_text, Keyring::Names revoked) {
    auto next = Keyring::parse(next_text, std::move(revoked));
    if (!next) return fail(next.error());
    if (serves && next->is_credential()) return not_a_root(*next);
    text = next_text;
    keys = std::make_shared<const Keyring>(std::move(*next));
    return {};
  }

  /// Returns the one that is in use for `source`. If there is none, `offered` becomes that.
  static std::shared_ptr<State> share(const Source& source, const std::shared_ptr<State>& offered) {
    struct Entry {
      std::weak_ptr<State> state;
      internal::ForkDetector fork_detector;
    };
    static auto* const in_use = new std::map<Source, Entry>;  // Workers may dial during exit.
    const std::lock_guard lock(internal::process_mutex<State>());
    std::erase_if(*in_use, [](const auto& entry) {
      return entry.second.state.expired() || entry.second.fork_detector.in_child();
    });
    std::weak_ptr<State>& known = (*in_use)[source].state;
    if (auto state = known.lock()) return state;
    known = offered;
    return offered;
  }

  const Source source;
  const bool is_fixed;
  std::mutex mutex;  ///< Guards the next four.
  std::string text;
  std::shared_ptr<const Keyring> keys;
  bool serves = false;
  bool knows_revoked = false;
  std::optional<ReloadHook> secret_hook;  ///< Last, so that they end first.
  std::optional<ReloadHook> revoked_hook;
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
  const State::Source source{file, given, options.revoked_file};
  secret.state_ = State::share(source, nullptr);
  if (secret.state_) return secret;
  const auto first = given.empty() ? load_secret(file) : given;
  if (!first) {
    return fail(variable != nullptr ? first.error().within("ROCKET_SECRET_FILE") : first.error());
  }
  return State::create(source, *first).map([&](const std::shared_ptr<State>& made) {
    secret.state_ = State::share(source, made);
    return secret;
  });
}

std::shared_ptr<const Keyring> Secret::keys() const {
  if (!state_) return std::make_shared<const Keyring>();
  const std::lock_guard lock(state_->mutex);
  return state_->keys;
}

std::string Secret::get() const { return keys()->text(); }

Rights Secret::rights() const { return keys()->rights(); }

Result<std::string> Secret::grant(const Terms& terms) const { return keys()->grant(terms); }

std::string Secret::password() const { return state_ ? keys()->password() : std::string(); }

Result<void> Secret::require_root() const {
  if (!state_) return {};
  std::unique_lock lock(state_->mutex);
  if (state_->keys->is_credential()) return not_a_root(*state_->keys);
  state_->serves = true;
  if (state_->knows_revoked) return {};
  lock.unlock();
  return state_->reread_revoked();
}

}  // namespace rocketnet
