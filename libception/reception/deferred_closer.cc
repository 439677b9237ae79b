#include "reception/deferred_closer.h"

#include <unistd.h>

#include <future>
#include <system_error>
#include <thread>

namespace libception {

void DeferredCloser::add(Fd descriptor) {
  constexpr std::size_t kMaxPending = 32;
  if (descriptor) descriptors_.push_back(std::move(descriptor));
  if (descriptors_.size() >= kMaxPending) close_all();
}

void DeferredCloser::close_all() {
  if (descriptors_.empty()) return;
  std::promise<void> copied;
  std::promise<void> closed;
  try {
    // Joining does not wait for the files of an ending thread to be closed.
    const std::jthread closing_thread([&] {
      ::close_range(~0U, ~0U, CLOSE_RANGE_UNSHARE);  // This closes nothing, but copies the table.
      copied.set_value();
      closed.get_future().wait();
    });
    copied.get_future().wait();
    descriptors_.clear();
    closed.set_value();
  } catch (const std::system_error&) {
    // The limit on descriptors bounds what gathers meanwhile.
  }
}

}  // namespace libception
