#include "core/dialer.h"

#include <algorithm>

#include "core/event_loop.h"
#include "core/route.h"

namespace rocketnet::internal {
namespace {

using namespace std::chrono_literals;

/// Tries each endpoint of a route in turn, and starts again after a pause while any refuses.
class Dialer : public std::enable_shared_from_this<Dialer> {
 public:
  Dialer(Reactor& reactor, Result<Route> route, const ConnectOptions& options, Link::OnOpen done)
      : reactor_(reactor),
        route_(std::move(route)),
        tag_(options.tag),
        give_up_at_(reactor.loop()->deadline_after(options.retry_for)),
        done_(std::move(done)),
        pause_(reactor.loop(), [this] { try_next(); }) {}

  /// A task runs in the very next turn; a timer, only when the reactor next asks the kernel.
  void start() {
    reactor_.keep(shared_from_this());
    if (!reactor_.submit([self = shared_from_this()] { self->try_next(); })) pause_.start({});
  }

 private:
  void try_next() {
    if (!route_) return finish(fail(route_.error()));
    while (next_ < route_->candidates().size()) {
      const Endpoint& candidate = route_->candidates()[next_];
      const auto link =
          find_transport(candidate.scheme)->dial(route_->setup_for(next_++), candidate);
      if (link) {
        return (*link)->begin(
            Role::kCaller, tag_,
            [self = shared_from_this(), &candidate](Result<Connection> connection) {
              self->on_open(candidate, std::move(connection));
            });
      }
      note_failure(candidate, link.error());
    }
    if (!std::exchange(refused_, false) || reactor_.loop()->now() >= give_up_at_) {
      return finish(fail(route_->failure()));
    }
    route_->forget_failures();
    next_ = 0;
    pause_.start(back_off_);
    back_off_ = std::min<Duration>(2 * back_off_, 100ms);
  }

  void on_open(const Endpoint& candidate, Result<Connection> connection) {
    if (connection) {
      route_->note_success(candidate);
      return finish(std::move(connection));
    }
    note_failure(candidate, connection.error());
    try_next();
  }

  void note_failure(const Endpoint& candidate, const Error& why) {
    refused_ = refused_ || why.code() == Errc::kRefused;
    route_->note_failure(candidate, why);
  }

  void finish(Result<Connection> outcome) {
    const auto self = shared_from_this();
    reactor_.release(self);
    done_(std::move(outcome));
  }

  Reactor& reactor_;
  Result<Route> route_;
  std::string tag_;
  Clock::time_point give_up_at_;
  Link::OnOpen done_;
  Timer pause_;
  Duration back_off_ = 5ms;
  std::size_t next_ = 0;
  bool refused_ = false;
};

}  // namespace

void dial(const std::shared_ptr<Reactor>& reactor, std::string_view address,
          const ConnectOptions& options, Link::OnOpen done) {
  auto route = options.tag.size() <= kMaxTagBytes
                   ? Route::plan(reactor, address, options.network)
                   : fail(Errc::kInvalidArgument, "a tag is limited to 256 bytes");
  std::make_shared<Dialer>(*reactor, std::move(route), options, std::move(done))->start();
}

}  // namespace rocketnet::internal
