#include "rbmq/native/redialing_link.h"

namespace rbmq::internal::native {

Duration RetryDelay::next(Duration most) {
  const Duration half = std::min(ceiling_, most) / 2;
  ceiling_ = 4 * half;
  return half + Duration(random_.below(static_cast<std::uint64_t>(half.count())));
}

RedialingLink::RedialingLink(Worker& worker, const rocketnet::NetworkOptions& network,
                             std::string_view tag, const MessageLink::Options& options)
    : worker_(worker),
      connect_{network, std::string(tag), Duration::zero()},
      options_(options),
      delay_(worker),
      rest_(worker, [this] { on_rested(); }) {}

void RedialingLink::dial(const std::string& address) {
  if (link_ || is_dialing() || is_resting()) return;
  dialing_ =
      MessageLink::dial(worker_, address, connect_, options_, [this](MessageLink::Dialed dialed) {
        if (!dialed) return drop(dialed.error());
        dialing_ = {};
        link_ = std::move(*dialed);
        link_->set_handler(*this);
        up_since_ = worker_.now();
        on_up();
      });
}

void RedialingLink::drop(const Error& why) {
  // A broker that takes each call and then hangs up must not be called in a tight loop.
  if (link_ && worker_.now() - up_since_ > std::chrono::seconds(1)) delay_.reset();
  if (link_) link_->close(why);
  reset();
  rest_.start(delay_.next(longest_rest()));
  on_down(why);
}

void RedialingLink::reset() {
  rest_.cancel();
  dialing_ = {};
  link_.reset();
}

}  // namespace rbmq::internal::native
