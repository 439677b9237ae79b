#pragma once

#include <memory>
#include <string_view>
#include <vector>

#include "core/transport.h"

namespace rocketnet::internal {

/// The endpoints that an address resolves to, in the order to try, and the failures so far.
class Route {
 public:
  /// Resolves host names and the secret. Errors: kInvalidArgument.
  [[nodiscard]] static Result<Route> plan(std::shared_ptr<Reactor> reactor,
                                          std::string_view address, NetworkOptions network);

  [[nodiscard]] const LinkSetup& setup() const { return setup_; }
  /// The setup for calling one candidate, whose certificate must bear the name that the user gave.
  [[nodiscard]] LinkSetup setup_for(std::size_t candidate) const;
  [[nodiscard]] const std::vector<Endpoint>& candidates() const { return candidates_; }

  void note_failure(const Endpoint& candidate, const Error& why);
  void forget_failures() { failures_.clear(); }
  /// Logs which alternative was taken, if there was a choice.
  void note_success(const Endpoint& candidate) const;
  /// All the failures in one, with the code of the most telling.
  [[nodiscard]] Error failure() const;

 private:
  LinkSetup setup_;
  std::vector<Endpoint> candidates_;
  std::vector<std::string> names_;  ///< Each candidate's host, before it was resolved.
  std::vector<Error> failures_;
  bool has_alternatives_ = false;
};

}  // namespace rocketnet::internal
