#include "core/buffer_budget.h"

#include <fmt/core.h>

#include <algorithm>
#include <vector>

#include "core/link.h"

namespace rocketnet::internal {

bool BufferBudget::reserve(Link& link, std::size_t bytes) {
  if (frames_wait() || !fits(bytes)) {
    waiting_frames_.push_back({&link, bytes});
    return false;
  }
  reserved_ += bytes;
  return true;
}

void BufferBudget::cancel(Link& link) {
  std::erase_if(waiting_frames_, [&](const Reservation& frame) { return frame.link == &link; });
  release(0);
}

void BufferBudget::release(std::size_t bytes) {
  reserved_ -= bytes;
  while (frames_wait() && fits(waiting_frames_.front().bytes)) {
    const Reservation next = waiting_frames_.front();
    waiting_frames_.pop_front();
    reserved_ += next.bytes;
    next.link->resume_reading();
  }
}

void BufferBudget::charge(Link& link, std::size_t bytes) {
  charged_ += bytes - std::exchange(charges_[&link], bytes);
  if (tight() || !posts_wait()) return;
  for (Link* const waiting : std::exchange(waiting_posts_, {})) waiting->retry_posts();
}

std::size_t BufferBudget::charged_without_largest() const {
  const auto largest = charges_.find(largest_);
  return charged_ - (largest == charges_.end() ? 0 : largest->second);
}

void BufferBudget::enforce() {
  if (charged_without_largest() <= limit_ / 2) return;
  std::vector<Link*> links;
  links.reserve(charges_.size());
  for (const auto& [link, bytes] : charges_) {
    if (bytes > 0) links.push_back(link);
  }
  for (Link* const link : links) link->shrink_buffers();
  std::ranges::sort(links, std::greater(), [this](Link* link) { return charges_.at(link); });
  // Going well below the limit keeps this from running again at once.
  for (Link* const link : links) {
    largest_ = link;
    if (charged_without_largest() <= limit_ / 8 * 3) return;
    evict(*link);
  }
}

void BufferBudget::evict(Link& link) {
  const Error why(Errc::kLimit,
                  "the listener's memory for buffers ran out while this connection held much of "
                  "it; keep up with the connection, or raise --max-buffered there");
  log_.warn(fmt::format("dropped {}: {}", link.peer(), why.message()));
  link.drop(why);
}

void BufferBudget::forget(Link& link) {
  waiting_posts_.erase(&link);
  charge(link, 0);
  charges_.erase(&link);
}

}  // namespace rocketnet::internal
