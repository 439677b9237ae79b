// `nessie dump` and `restore`.

#include <fmt/core.h>
#include <unistd.h>

#include <cerrno>
#include <csignal>
#include <system_error>

#include "base/text.h"
#include "commands.h"
#include "rocketnet/log.h"

namespace nessie::tool {
namespace {

using rocketnet::Clock;
using rocketnet::fail;

rocketnet::Failure stream_failure(std::string_view what) {
  return fail(Errc::kSystem,
              fmt::format("cannot {} the dump: {}", what, std::generic_category().message(errno)));
}

Result<void> write_dump(rocketnet::Bytes bytes) {
  while (!bytes.empty()) {
    const ssize_t count = ::write(STDOUT_FILENO, bytes.data(), bytes.size());
    if (count < 0 && errno != EINTR) return stream_failure("write");
    if (count > 0) bytes = bytes.subspan(static_cast<std::size_t>(count));
  }
  return {};
}

Result<std::size_t> read_dump(MutableBytes into) {
  for (;;) {
    const ssize_t count = ::read(STDIN_FILENO, into.data(), into.size());
    if (count >= 0) return static_cast<std::size_t>(count);
    if (errno != EINTR) return stream_failure("read");
  }
}

void log_progress(std::string_view verb, const DumpProgress& progress) {
  rocketnet::log(rocketnet::LogLevel::kInfo,
                 fmt::format("{} {} records, {}", verb, progress.records,
                             rocketnet::format_size(progress.bytes)));
}

/// Logs once a second.
auto progress_logger(std::string_view verb) {
  return [verb, last = Clock::now()](const DumpProgress& progress) mutable {
    if (Clock::now() - last < std::chrono::seconds(1)) return;
    last = Clock::now();
    log_progress(verb, progress);
  };
}

Result<void> run_dump(Client& client) {
  if (::isatty(STDOUT_FILENO) != 0) {
    return fail(Errc::kInvalidArgument, "a dump is binary; send it to a file or a pipe");
  }
  (void)std::signal(SIGPIPE, SIG_IGN);  // A reader that has gone is then an error like any other.
  const DumpProgress done = rocketnet::must(
      client.dump({.write = write_dump, .on_progress = progress_logger("dumping:")}));
  // A pipe or a device has nothing to sync.
  if (::fsync(STDOUT_FILENO) != 0 && errno != EINVAL && errno != EROFS) {
    return stream_failure("sync");
  }
  log_progress("dumped", done);
  return {};
}

Result<void> run_restore(Client& client, RestoredSchemes schemes) {
  if (::isatty(STDIN_FILENO) != 0) {
    return fail(Errc::kInvalidArgument, "give the dump as standard input, as in `< keys.dump`");
  }
  return client
      .restore(
          {.read = read_dump, .on_progress = progress_logger("restoring:"), .schemes = schemes})
      .map([](const DumpProgress& done) { log_progress("restored", done); });
}

Result<RestoredSchemes> parse_restored_schemes(std::string_view text) {
  const std::string word = rocketnet::internal::folded(text);
  if (word == "auto") return RestoredSchemes::kAuto;
  if (word == "keep") return RestoredSchemes::kKeep;
  if (word == "default") return RestoredSchemes::kDefault;
  return fail(Errc::kInvalidArgument, "give auto, keep or default");
}

}  // namespace

cli::Command dump_command() {
  return as_client({.name = "dump",
                    .summary = "Write every key to standard output, while the store serves",
                    .examples = {"nessie dump shm://demo > keys.dump",
                                 "nessie dump shm://demo | nessie restore tcp://127.0.0.1:7500"}},
                   run_dump);
}

cli::Command restore_command() {
  const auto schemes = std::make_shared<RestoredSchemes>();
  return as_client(
      {.name = "restore",
       .summary = "Put the keys of a dump, which is standard input, into a store",
       .examples = {"nessie restore shm://demo < keys.dump"},
       .settings = {{"schemes", "RULE",
                     "keep each key's scheme, give it the store's default, or (auto, the default) "
                     "keep any but none",
                     rocketnet::into(*schemes, parse_restored_schemes)}}},
      [schemes](Client& client) { return run_restore(client, *schemes); });
}

}  // namespace nessie::tool
