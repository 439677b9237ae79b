#include "server/stream_buffers.h"

#include <algorithm>
#include <cstring>

namespace rocketnet::internal {

std::span<char> InputBuffer::room(std::size_t expected_bytes, std::size_t max_capacity) {
  constexpr std::size_t kMaxAnnouncedBytes = kMiB;
  const std::size_t live = size();
  if (live == 0) begin_ = end_ = 0;
  const std::size_t missing = expected_bytes > live ? expected_bytes - live : 0;
  if (capacity_ - end_ < (missing > 0 ? std::min(missing, step_) : step_ / 2)) {
    slide();
    // Room for half as much again keeps the cost per byte constant.
    const std::size_t wanted = std::max({step_, live / 2, std::min(missing, kMaxAnnouncedBytes)});
    if (!reserve(std::min(live + wanted, max_capacity))) return {};
  }
  // Past the request, read no more than a step: what follows may have to be moved.
  return {storage_.get() + end_, std::min(capacity_ - end_, std::max(missing, step_))};
}

void InputBuffer::commit(std::size_t count) {
  constexpr std::size_t kMaxStep = 256 * kKiB;
  end_ += count;
  if (count >= step_) step_ = std::min(4 * step_, kMaxStep);
}

bool InputBuffer::prepend(std::string_view earlier) {
  if (earlier.empty()) return true;
  if (earlier.size() > begin_) {
    const std::size_t live = size();
    if (!reserve(earlier.size() + live)) return false;
    std::memmove(storage_.get() + earlier.size(), storage_.get() + begin_, live);
    begin_ = earlier.size();
    end_ = begin_ + live;
  }
  begin_ -= earlier.size();
  std::memcpy(storage_.get() + begin_, earlier.data(), earlier.size());
  return true;
}

bool InputBuffer::reserve(std::size_t capacity) {
  if (capacity <= capacity_) return true;
  char* const old = storage_.release();
  auto* const larger = static_cast<char*>(std::realloc(old, capacity));
  storage_.reset(larger != nullptr ? larger : old);
  if (larger != nullptr) capacity_ = capacity;
  return larger != nullptr;
}

void InputBuffer::slide() {
  if (begin_ > 0) std::memmove(storage_.get(), storage_.get() + begin_, size());
  end_ -= std::exchange(begin_, 0);
}

void InputBuffer::shrink() {
  if (size() == 0) {
    *this = InputBuffer();
  } else if (size() < capacity_ / 2) {
    slide();
    capacity_ = 0;
    if (!reserve(size())) capacity_ = size();
    step_ = kFirstStep;
  }
}

void OutputBuffer::borrow(std::string_view bytes, const std::shared_ptr<const void>& owner,
                          bool is_shared, FilePlace file) {
  constexpr std::size_t kMaxCopyBytes = kKiB;
  if (!owner || bytes.size() <= kMaxCopyBytes) return copied_.append(bytes_of(bytes));
  borrowed_.push({copied_sent_ + copied_.size(), bytes, owner, bytes.size(), is_shared, file});
  if (file.descriptor >= 0) ++file_runs_;
  borrowed_bytes_ += bytes.size();
  if (!is_shared) unshared_bytes_ += bytes.size();
}

void OutputBuffer::count_shared() {
  for (; counted_runs_ < borrowed_.size(); ++counted_runs_) {
    const Borrowed& run = borrowed_[counted_runs_];
    if (run.is_shared) shared_.add(run.owner.get(), run.whole_bytes);
  }
}

void OutputBuffer::pop_borrowed() {
  const Borrowed run = borrowed_.pop();
  if (run.file.descriptor >= 0) --file_runs_;
  if (!run.is_shared) unshared_bytes_ -= run.whole_bytes;
  if (counted_runs_ == 0) return;
  --counted_runs_;
  if (run.is_shared) shared_.remove(run.owner.get());
}

std::span<const iovec> OutputBuffer::gather(std::span<iovec> parts) {
  std::size_t count = 0;
  const auto add = [&](std::string_view run) {
    if (run.empty() || count == parts.size()) return;
    parts[count++] = {const_cast<char*>(run.data()), run.size()};
  };
  const std::string_view copied = text_of(copied_.bytes());
  std::size_t at = 0;
  for (std::size_t i = 0; i < borrowed_.size() && count < parts.size(); ++i) {
    const std::size_t until = borrowed_[i].after - copied_sent_;
    add(copied.substr(at, until - at));
    if (borrowed_[i].file.descriptor >= 0) {
      if (count == 0) add(borrowed_[i].bytes);
      return parts.first(count);
    }
    add(borrowed_[i].bytes);
    at = until;
  }
  add(copied.substr(at));
  return parts.first(count);
}

FilePlace OutputBuffer::first_place() {
  const Borrowed& run = borrowed_.front();
  if (run.after > copied_sent_) return {};
  return {run.file.descriptor, run.file.offset + run.whole_bytes - run.bytes.size()};
}

void OutputBuffer::consume(std::size_t count) {
  while (count > 0) {
    const std::size_t ahead =
        borrowed_.empty() ? copied_.size() : borrowed_.front().after - copied_sent_;
    const std::size_t taken = std::min(count, ahead > 0 ? ahead : borrowed_.front().bytes.size());
    count -= taken;
    if (ahead > 0) {
      copied_.consume(taken);
      copied_sent_ += taken;
      continue;
    }
    borrowed_bytes_ -= taken;
    borrowed_.front().bytes.remove_prefix(taken);
    if (borrowed_.front().bytes.empty()) pop_borrowed();
  }
}

void OutputBuffer::trim() {
  if (size() > 0) return;
  copied_ = {};
  borrowed_ = {};
}

}  // namespace rocketnet::internal
