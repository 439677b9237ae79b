#include "transport/stream/zero_copy_sender.h"

#include <fcntl.h>
#include <sys/uio.h>

#include <array>

#include "base/no_sigpipe.h"
#include "base/sync.h"
#include "wire/frame.h"

namespace rocketnet::internal {
namespace {

/// Small, since it counts against `fs.pipe-user-pages-soft`.
constexpr int kPipeBytes = 256 * kKiB;

void write_seal(const Mapping& page, std::uint8_t flags) {
  const FrameHeader seal{.type = FrameType::kSeal, .flags = flags};
  word_at(page.data()).store(std::bit_cast<std::uint64_t>(seal));
}

}  // namespace

std::unique_ptr<ZeroCopySender> ZeroCopySender::create() {
  std::array<int, 2> ends{};
  if (::pipe2(ends.data(), O_CLOEXEC | O_NONBLOCK) != 0) return nullptr;
  Fd read_end(ends[0]);
  Fd write_end(ends[1]);
  if (::fcntl(write_end.get(), F_SETPIPE_SZ, kPipeBytes) < 0) return nullptr;
  if (::vmsplice(write_end.get(), nullptr, 0, 0) < 0) return nullptr;
  // Shared, so that a fork cannot part us from the page that the kernel holds.
  auto page = create_memory_file("rocket-seal", page_bytes()).and_then([](const Fd& file) {
    return Mapping::create(file, {.bytes = page_bytes()});
  });
  if (!page) return nullptr;
  return std::make_unique<ZeroCopySender>(std::move(read_end), std::move(write_end),
                                          std::move(*page));
}

ZeroCopySender::ZeroCopySender(Fd read_end, Fd write_end, Mapping seal_page)
    : read_end_(std::move(read_end)),
      write_end_(std::move(write_end)),
      seal_page_(std::move(seal_page)) {
  write_seal(seal_page_, kFlagLent);
}

ZeroCopySender::~ZeroCopySender() { write_seal(seal_page_, 0); }

Bytes ZeroCopySender::seal() const { return {seal_page_.data(), sizeof(FrameHeader)}; }

ssize_t ZeroCopySender::send(const Fd& socket, Bytes first, Bytes second) {
  const std::size_t total = first.size() + second.size();
  const NoSigpipe quiet;
  std::size_t sent = 0;
  while (sent < total) {
    if (piped_bytes_ == 0 && !refill(first, second, sent)) break;
    const unsigned more = sent + piped_bytes_ < total ? SPLICE_F_MORE : 0;
    const ssize_t moved = ::splice(read_end_.get(), nullptr, socket.get(), nullptr, piped_bytes_,
                                   SPLICE_F_NONBLOCK | more);
    if (moved <= 0) break;
    sent += static_cast<std::size_t>(moved);
    piped_bytes_ -= static_cast<std::size_t>(moved);
  }
  if (sent < total) quiet.discard_pending();
  return sent > 0 ? static_cast<ssize_t>(sent) : -1;
}

bool ZeroCopySender::refill(Bytes first, Bytes second, std::size_t skipped) {
  const auto rest_of = [&](Bytes bytes) {
    const std::size_t count = std::min(skipped, bytes.size());
    skipped -= count;
    return iovec{const_cast<std::byte*>(bytes.data()) + count, bytes.size() - count};
  };
  const std::array vectors{rest_of(first), rest_of(second)};
  const ssize_t piped =
      ::vmsplice(write_end_.get(), vectors.data(), vectors.size(), SPLICE_F_NONBLOCK);
  piped_bytes_ = piped > 0 ? static_cast<std::size_t>(piped) : 0;
  return piped > 0;
}

}  // namespace rocketnet::internal
