#include "shard/page_committer.h"

#include <malloc.h>

#include "base/thread.h"

namespace nessie::internal {

PageCommitter::PageCommitter(rocketnet::Region region) : region_(std::move(region)) {
  started_ = rocketnet::internal::catch_errors([this] {
               thread_.start();
               return true;
             }).has_value();
}

bool PageCommitter::commit(std::size_t offset, std::size_t bytes) {
  if (!started_) return region_.commit(offset, bytes).has_value();
  if (rocketnet::host_memory().available_bytes < pending_bytes() + bytes) return false;
  pending_bytes_ += bytes;
  thread_.post([this, offset, bytes] {
    // If memory has run short since, the pages come one by one as they are written.
    (void)region_.commit(offset, bytes);
    pending_bytes_ -= bytes;
  });
  return true;
}

void PageCommitter::trim_heap() {
#ifdef __GLIBC__
  if (started_) thread_.post([] { ::malloc_trim(0); });
#endif
}

}  // namespace nessie::internal
