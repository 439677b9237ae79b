#include "rbmq/stdout_writer.h"

#include <fcntl.h>
#include <poll.h>
#include <sys/ioctl.h>
#include <sys/stat.h>
#include <unistd.h>

#include <climits>
#include <csignal>
#include <system_error>

namespace rbmq::tool {
namespace {

constexpr std::chrono::milliseconds kProgressPeriod(250);

}  // namespace

StdoutWriter::StdoutWriter(std::function<void()> on_progress)
    : on_progress_(std::move(on_progress)) {
  (void)std::signal(SIGPIPE, SIG_IGN);  // A reader that has gone is then reported as an error.
  struct stat status {};
  ::fstat(STDOUT_FILENO, &status);
  has_reader_ =
      S_ISFIFO(status.st_mode) || S_ISSOCK(status.st_mode) || ::isatty(STDOUT_FILENO) == 1;
  pipe_bytes_ = static_cast<std::size_t>(std::max(::fcntl(STDOUT_FILENO, F_GETPIPE_SZ), 0));
}

Result<void> StdoutWriter::write(std::string_view bytes) {
  while (!bytes.empty()) {
    std::string_view part = has_reader_ ? bytes.substr(0, await_room()) : bytes;
    // It writes whole lines where possible, in case other workers share the pipe.
    if (const auto end = part.size() < bytes.size() ? part.rfind('\n') : part.npos;
        end != part.npos)
      part = part.substr(0, end + 1);
    const ssize_t written = ::write(STDOUT_FILENO, part.data(), part.size());
    if (written < 0 && (errno == EINTR || errno == EAGAIN)) continue;
    if (written < 0) {
      return rocketnet::fail(Errc::kSystem, "cannot write to standard output: " +
                                                std::generic_category().message(errno));
    }
    bytes.remove_prefix(static_cast<std::size_t>(written));
    report_progress();
  }
  return {};
}

std::size_t StdoutWriter::await_room() {
  std::size_t unread = unread_bytes();
  if (pipe_bytes_ > 0 && unread == 0) return pipe_bytes_;
  // A pipe counts pages, and what is unread need not fill them.
  const std::size_t taken = 3 * unread + std::size_t{2} * PIPE_BUF;
  if (pipe_bytes_ > taken + PIPE_BUF) return pipe_bytes_ - taken;
  pollfd output{STDOUT_FILENO, POLLOUT, 0};
  while (::poll(&output, 1, kProgressPeriod.count()) == 0) {
    // A shell reads a byte at a time, and may take minutes to free a page.
    const std::size_t before = std::exchange(unread, unread_bytes());
    if (unread != before) report_progress();
  }
  return PIPE_BUF;
}

std::size_t StdoutWriter::unread_bytes() const {
  int bytes = 0;
  if (pipe_bytes_ > 0) ::ioctl(STDOUT_FILENO, FIONREAD, &bytes);
  return static_cast<std::size_t>(bytes);
}

void StdoutWriter::report_progress() {
  const auto now = rocketnet::Clock::now();
  if (now < next_report_) return;
  next_report_ = now + kProgressPeriod;
  on_progress_();
}

}  // namespace rbmq::tool
