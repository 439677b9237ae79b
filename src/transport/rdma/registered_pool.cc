#include "transport/rdma/registered_pool.h"

namespace rocketnet::internal {

void RegisteredPool::reserve(std::size_t count) {
  reserved_ += count;
  while (capacity_ + blocks_awaited_ * buffers_per_block() < reserved_ + borrowed_) start_growing();
}

Result<void> RegisteredPool::check_available(std::size_t count) const {
  if (free_.size() >= count) return {};
  return fail(failure_.value_or(verbs_error("cannot pin buffers for RDMA", ENOMEM)));
}

bool RegisteredPool::borrow() {
  if (quota_.left == 0) return false;
  if (reserved_ + borrowed_ < capacity_) {
    ++borrowed_;
    --quota_.left;
    return true;
  }
  // After a failure only a new connection tries again, since busy ones would do so without end.
  if (blocks_awaited_ == 0 && !failure_) start_growing();
  return false;
}

Buffer RegisteredPool::take() {
  ROCKET_DCHECK(!free_.empty());
  const Buffer buffer = free_.back();
  free_.pop_back();
  return buffer;
}

void RegisteredPool::start_growing() {
  ++blocks_awaited_;
  grow_();
}

void RegisteredPool::add_block(const Result<SharedRegistration>& block) {
  --blocks_awaited_;
  if (!block) {
    failure_ = block.error();
    return;
  }
  failure_.reset();
  capacity_ += buffers_per_block();
  free_.reserve(capacity_);
  for (std::size_t offset = 0; offset < block_bytes_; offset += buffer_bytes_) {
    free_.push_back({(*block)->pages->data() + offset, (*block)->mr->lkey});
  }
}

}  // namespace rocketnet::internal
