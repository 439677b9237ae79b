#include "common/stream.h"

#include <fmt/core.h>

#include <random>

namespace rocket::bench {
namespace {

rocketnet::Result<std::size_t> check_size(std::size_t size) {
  constexpr std::size_t kMaxSize = 64 * rocketnet::kMiB;
  if (size >= 2 * Pattern::kStampBytes && size <= kMaxSize && size % Pattern::kStampBytes == 0) {
    return size;
  }
  return fail(rocketnet::Errc::kInvalidArgument, "give a multiple of 8, from 16 to 64MiB");
}

}  // namespace

void add_settings(rocketnet::Settings& settings, StreamOptions& options) {
  using rocketnet::into;
  const auto parse_size = [](std::string_view text) {
    return rocketnet::parse_size(text).and_then(check_size);
  };
  settings.push_back({"size", "SIZE", "Of each message; the same at both ends (default 32)",
                      into(options.size, parse_size)});
  settings.push_back({"check-every-byte", "yes|no",
                      "If no, the receiver checks one word in each 4 KiB (default yes)",
                      into(options.check_every_byte, rocketnet::parse_switch)});
  add_settings(settings, options.timing);
}

Pattern::Pattern(std::size_t size) : bytes_(rocketnet::must(check_size(size))) {
  std::minstd_rand random;  // Its default seed gives both ends the same bytes.
  for (std::size_t i = 0; i < size; ++i) {
    bytes_[i] = i < kStampEvery ? static_cast<std::byte>(random() >> 8) : bytes_[i - kStampEvery];
  }
}

void Sink::reject(Bytes message) const {
  if (message.size() != pattern_.size()) {
    give_up(fmt::format("message {} has {} bytes, not {}; give both ends the same --size", next_,
                        message.size(), pattern_.size()));
  }
  if (!intact(message)) give_up(fmt::format("message {} arrived with the wrong bytes", next_));
  give_up(fmt::format("message {} arrived in place of message {}", number_of(message), next_));
}

void Sink::note_change(Pattern::Stamp stamp) {
  const std::uint64_t number = Pattern::number_in(stamp);
  if (number < next_) give_up(fmt::format("message {} came after message {}", number, next_ - 1));
  if (phase_ != Phase::kWarmUp) lost_ += number - next_;
  if (Pattern::phase_in(stamp) == phase_) return;
  ended_ = Clock::now();
  if (phase_ == Phase::kWarmUp) {
    began_ = ended_;
    taken_in_warm_up_ = taken_ + 1;
  }
  phase_ = Pattern::phase_in(stamp);
}

Figures Sink::figures() const {
  const auto messages = static_cast<double>(taken_ - taken_in_warm_up_);
  const double seconds = std::chrono::duration<double>(ended_ - began_).count();
  const double rate = messages == 0 ? 0 : messages / seconds;  // Overwriting may lose them all.
  return {{"messages_per_s", rate},
          {"bytes_per_s", rate * static_cast<double>(pattern_.size())},
          {"messages", messages},
          {"lost", static_cast<double>(lost_)}};
}

}  // namespace rocket::bench
