#include "reception/deferred_closer.h"

#include <unistd.h>

#include <future>
#include <system_error>
#include <thread>

namespace libception {

void DeferredCloser::add(Fd descriptor) {
  constexpr std::size_t kRoom = 32;
  if (descriptor) rubbish_.push_back(std::move(descriptor));
  if (rubbish_.size() >= kRoom) empty();
}

void DeferredCloser::empty() {
  if (rubbish_.empty()) return;
  std::promise<void> copied;
  std::promise<void> closed;
  try {
    // Joining does not wait for the files of an ending thread to be closed.
    const std::jthread bearer([&] {
      ::close_range(~0U, ~0U, CLOSE_RANGE_UNSHARE);  // Closes nothing, but copies the table.
      copied.set_value();
      closed.get_future().wait();
    });
    copied.get_future().wait();
    rubbish_.clear();
    closed.set_value();
  } catch (const std::system_error&) {
    // The limit on descriptors bounds what gathers meanwhile.
  }
}

}  // namespace libception
