#include "rocketnet/connection.h"

#include "core/link.h"

namespace rocketnet {

bool RegionPin::ready() const { return !state_ || state_->ready; }

Connection& Connection::operator=(Connection&& other) noexcept {
  const Connection replaced(std::exchange(link_, std::move(other.link_)));
  return *this;
}

Connection::~Connection() {
  if (!link_) return;
  close();
  if (link_->in_forked_child()) internal::never_destroy(std::move(link_));
}

void Connection::set_handler(ConnectionHandler* handler) { link_->set_handler(handler); }

Result<Ticket> Connection::post(std::span<const Op> batch) { return link_->post(batch); }

void Connection::flush() { link_->flush(); }

Ticket Connection::completed() const { return link_->completed(); }

const std::optional<Error>& Connection::error() const {
  return link_->in_forked_child() ? internal::inherited_failure() : link_->error();
}

Result<void> Connection::wait(Ticket ticket, Duration timeout) {
  if (link_->in_forked_child()) return fail(internal::inherited_error());
  flush();
  if (completed() >= ticket) return {};
  const auto link = link_;  // A handler may destroy this object while we poll.
  auto waited = link->reactor().poll_until(
      [&] { return link->completed() >= ticket || link->error().has_value(); }, timeout);
  if (waited && link->completed() < ticket) return fail(link->error().value());
  return waited;
}

Result<RemoteRegion> Connection::expose(const Region& region, Access access) {
  return link_->expose(region.memory_, access);
}

RegionPin Connection::pin(const Region& region, Access access, std::function<void()> on_ready) {
  return RegionPin(link_->pin(region.memory_, access, std::move(on_ready)));
}

void Connection::revoke(const RemoteRegion& region) { link_->revoke(region.key); }

void Connection::close(const Error& why) { link_->close(why); }

const std::string& Connection::peer() const { return link_->peer(); }

const Rights& Connection::peer_rights() const { return link_->peer_rights(); }

const Rights& Connection::own_rights() const { return link_->own_rights(); }

const std::string& Connection::tag() const { return link_->tag(); }

std::string Connection::atomic_domain() const { return link_->atomic_domain(); }

bool Connection::has_atomics() const { return link_->has_atomics(); }

bool Connection::one_sided() const { return link_->one_sided(); }

Bytes Connection::mapped(const RemoteRegion& region) {
  return link_->error() || link_->in_forked_child() ? Bytes() : link_->mapped(region);
}

bool Connection::stalled() const { return link_->stalled(); }

const Counters& Connection::counters() const { return link_->counters(); }

}  // namespace rocketnet
