#pragma once

#include <functional>
#include <memory>
#include <string>

#include "rocketnet/export.h"
#include "rocketnet/options.h"
#include "rocketnet/result.h"
#include "rocketnet/rights.h"

// Renewing secrets and certificates without a restart. Any thread may call everything here.

namespace rocketnet {
namespace internal {
class Keyring;
}  // namespace internal

/// Rereads the secret files, revoked names, certificates and keys of this process's listeners and
/// ports. New connections use them, in both directions, and open ones stay unless they are revoked.
/// A file that cannot be used is logged, and what it last held stays in force. The suite's servers
/// call this on SIGHUP.
/// Errors: the first such file's, after the others have been reread.
[[nodiscard]] ROCKET_EXPORT Result<void> reload();

/// Has `reload` call a function, on `reload`'s thread, for as long as this lives.
class ROCKET_EXPORT ReloadHook {
 public:
  /// If `reread` fails it must change nothing. It must not destroy its own hook.
  explicit ReloadHook(std::function<Result<void>()> reread);
  ReloadHook(const ReloadHook&) = delete;
  ReloadHook& operator=(const ReloadHook&) = delete;
  /// Waits for a call that is under way.
  ~ReloadHook();

 private:
  friend Result<void> reload();
  struct ROCKET_HIDDEN State;
  std::shared_ptr<State> state_;
};

/// The secret or credential that some options name, as of the last `reload`. All that are made from
/// the same options agree, so a server that holds one for its port also calls others with the new
/// secret.
class ROCKET_EXPORT Secret {
 public:
  /// No secret.
  Secret() = default;

  /// Errors: kInvalidArgument (a file cannot be read, or what it holds is not valid).
  [[nodiscard]] static Result<Secret> of(const NetworkOptions& options);

  /// A reload never changes this.
  [[nodiscard]] bool empty() const { return state_ == nullptr; }
  /// The first root, or the credential.
  [[nodiscard]] std::string get() const;
  /// What a server will let its holder do.
  [[nodiscard]] Rights rights() const;

  /// A credential under the first root. Errors: kInvalidArgument; kDenied (this is no root).
  [[nodiscard]] Result<std::string> grant(const Terms& terms) const;
  /// The holder's password for the Redis, Kafka and HTTP ports. Empty without a secret.
  [[nodiscard]] std::string password() const;

  /// For a server: refuses a credential, now and at each `reload`.
  /// Errors: kInvalidArgument, also if the revoked names cannot be read.
  [[nodiscard]] Result<void> require_root() const;
  /// For the suite's own servers. Never null.
  [[nodiscard]] std::shared_ptr<const internal::Keyring> keys() const;

 private:
  struct ROCKET_HIDDEN State;
  std::shared_ptr<State> state_;
};

}  // namespace rocketnet
