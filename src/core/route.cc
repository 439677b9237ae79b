#include "core/route.h"

#include "base/ip.h"
#include "rocketnet/log.h"
#include "security/admission.h"

namespace rocketnet::internal {

Result<Route> Route::plan(std::shared_ptr<Reactor> reactor, std::string_view address,
                          NetworkOptions network) {
  if (reactor->in_forked_child()) return fail(inherited_error());
  reactor->check_thread();
  const auto alternatives = parse_address(address);
  if (!alternatives) return fail(alternatives.error());
  auto secret = check_options(network).and_then([&] { return Secret::of(network); });
  if (!secret) return fail(secret.error());

  Route route;
  route.setup_ = {std::move(reactor), std::move(network), std::move(*secret)};
  route.has_alternatives_ = alternatives->size() > 1;
  for (const Endpoint& endpoint : *alternatives) {
    if (!find_transport(endpoint.scheme)->uses_ip()) {
      route.candidates_.push_back(endpoint);
    } else if (const auto numeric = resolve_host(endpoint)) {
      route.candidates_.insert(route.candidates_.end(), numeric->begin(), numeric->end());
    } else {
      route.note_failure(endpoint, numeric.error());
    }
    route.names_.resize(route.candidates_.size(), endpoint.host);
  }
  if (route.candidates_.empty()) return fail(route.failure());
  return route;
}

LinkSetup Route::setup_for(std::size_t candidate) const {
  LinkSetup setup = setup_;
  setup.tls_name_is_given = !setup.network.tls.name.empty();
  if (!setup.tls_name_is_given) setup.network.tls.name = names_[candidate];
  return setup;
}

void Route::note_failure(const Endpoint& candidate, const Error& why) {
  failures_.push_back(why.within(to_string(candidate)));
}

void Route::note_success(const Endpoint& candidate) const {
  if (!has_alternatives_) return;
  if (failures_.empty()) return log(LogLevel::kInfo, "using " + to_string(candidate));
  log(LogLevel::kWarning,
      failure().within("using " + to_string(candidate) + " in place of").message());
}

Error Route::failure() const {
  // A listener that answered says more than one that is absent, and that more than no device.
  const auto weight = [](Errc code) {
    return code == Errc::kUnsupported ? 0 : code == Errc::kRefused ? 1 : 2;
  };
  Errc code = Errc::kUnsupported;
  std::string text;
  for (const Error& why : failures_) {
    if (weight(why.code()) > weight(code)) code = why.code();
    text.append(text.empty() ? "" : " | ").append(why.message());
  }
  return {code, std::move(text)};
}

}  // namespace rocketnet::internal
