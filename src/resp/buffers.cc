#include "resp/buffers.h"

#include <algorithm>
#include <cstring>

namespace rocketnet::resp {

std::span<char> Input::room(std::size_t expected_bytes, std::size_t max_capacity) {
  constexpr std::size_t kTrustedBytes = kMiB;
  const std::size_t live = size();
  if (live == 0) begin_ = end_ = 0;
  const std::size_t missing = expected_bytes > live ? expected_bytes - live : 0;
  if (capacity_ - end_ < (missing > 0 ? std::min(missing, step_) : step_ / 2)) {
    slide();
    // Room for half as much again keeps the cost per byte constant.
    const std::size_t wanted = std::max({step_, live / 2, std::min(missing, kTrustedBytes)});
    if (!reserve(std::min(live + wanted, max_capacity))) return {};
  }
  // Past the command, read no more than a step: what follows may have to be moved.
  return {storage_.get() + end_, std::min(capacity_ - end_, std::max(missing, step_))};
}

void Input::commit(std::size_t count) {
  constexpr std::size_t kLargestStep = 256 * kKiB;
  end_ += count;
  if (count >= step_) step_ = std::min(4 * step_, kLargestStep);
}

bool Input::prepend(std::string_view earlier) {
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

bool Input::reserve(std::size_t capacity) {
  if (capacity <= capacity_) return true;
  char* const old = storage_.release();
  auto* const larger = static_cast<char*>(std::realloc(old, capacity));
  storage_.reset(larger != nullptr ? larger : old);
  if (larger != nullptr) capacity_ = capacity;
  return larger != nullptr;
}

void Input::slide() {
  if (begin_ > 0) std::memmove(storage_.get(), storage_.get() + begin_, size());
  end_ -= std::exchange(begin_, 0);
}

void Input::shrink() {
  if (size() == 0) {
    *this = Input();
  } else if (size() < capacity_ / 2) {
    slide();
    capacity_ = 0;
    if (!reserve(size())) capacity_ = size();
    step_ = kFirstStep;
  }
}

void Output::borrow(std::string_view bytes, const std::shared_ptr<const void>& owner,
                    bool is_shared) {
  constexpr std::size_t kLargestCopy = kKiB;
  if (!owner || bytes.size() <= kLargestCopy) return own_.append(bytes_of(bytes));
  loans_.push({own_sent_ + own_.size(), bytes, owner, bytes.size(), is_shared});
  borrowed_bytes_ += bytes.size();
  if (!is_shared) unshared_bytes_ += bytes.size();
}

void Output::count_shared() {
  for (; counted_loans_ < loans_.size(); ++counted_loans_) {
    const Loan& loan = loans_[counted_loans_];
    if (loan.is_shared) shared_.add(loan.owner.get(), loan.whole_bytes);
  }
}

void Output::end_loan() {
  const Loan loan = loans_.pop();
  if (!loan.is_shared) unshared_bytes_ -= loan.whole_bytes;
  if (counted_loans_ == 0) return;
  --counted_loans_;
  if (loan.is_shared) shared_.remove(loan.owner.get());
}

std::span<const iovec> Output::gather(std::span<iovec> parts) {
  std::size_t count = 0;
  const auto add = [&](std::string_view run) {
    if (run.empty() || count == parts.size()) return;
    parts[count++] = {const_cast<char*>(run.data()), run.size()};
  };
  const std::string_view own = text_of(own_.bytes());
  std::size_t at = 0;
  for (std::size_t i = 0; i < loans_.size() && count < parts.size(); ++i) {
    const std::size_t until = loans_[i].after - own_sent_;
    add(own.substr(at, until - at));
    add(loans_[i].bytes);
    at = until;
  }
  add(own.substr(at));
  return parts.first(count);
}

void Output::consume(std::size_t count) {
  while (count > 0) {
    const std::size_t ahead = loans_.empty() ? own_.size() : loans_.front().after - own_sent_;
    const std::size_t taken = std::min(count, ahead > 0 ? ahead : loans_.front().bytes.size());
    count -= taken;
    if (ahead > 0) {
      own_.consume(taken);
      own_sent_ += taken;
      continue;
    }
    borrowed_bytes_ -= taken;
    loans_.front().bytes.remove_prefix(taken);
    if (loans_.front().bytes.empty()) end_loan();
  }
}

void Output::trim() {
  if (size() > 0) return;
  own_ = {};
  loans_ = {};
}

}  // namespace rocketnet::resp
