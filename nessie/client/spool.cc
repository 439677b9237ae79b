#include "client/spool.h"

#include <fcntl.h>
#include <fmt/core.h>
#include <unistd.h>

#include <cerrno>
#include <cstdlib>
#include <system_error>

namespace nessie::internal {
namespace {

std::string spool_folder() {
  const char* const chosen = std::getenv("TMPDIR");
  return chosen != nullptr && *chosen != '\0' ? chosen : "/tmp";
}

Error spool_error() {
  const std::string cause = std::generic_category().message(errno);
  return {Errc::kSystem,
          fmt::format("cannot use a temporary file in {}: {}; set TMPDIR to a folder with room",
                      spool_folder(), cause)};
}

}  // namespace

Result<void> Spool::append(Bytes bytes) {
  if (!file_ && memory_.size() + bytes.size() <= max_memory_bytes_) {
    memory_.append(text_of(bytes));
    return {};
  }
  if (!file_) {
    std::string path = spool_folder() + "/nessie-XXXXXX";
    const int descriptor = ::mkostemp(path.data(), O_CLOEXEC);
    if (descriptor < 0) return fail(spool_error());
    ::unlink(path.c_str());
    file_.reset(::fdopen(descriptor, "w+"));
    if (!file_) {
      const Error why = spool_error();
      ::close(descriptor);
      return fail(why);
    }
  }
  if (std::fwrite(bytes.data(), 1, bytes.size(), file_.get()) == bytes.size()) return {};
  return fail(spool_error());
}

Result<void> Spool::drain(const std::function<Result<void>(Bytes)>& write) {
  if (!memory_.empty()) {
    if (Result<void> written = write(bytes_of(memory_)); !written) return written;
  }
  if (!file_) return {};
  if (std::fseek(file_.get(), 0, SEEK_SET) != 0) return fail(spool_error());
  memory_.resize(kMiB);
  while (const std::size_t got = std::fread(memory_.data(), 1, memory_.size(), file_.get())) {
    if (Result<void> written = write(bytes_of(memory_).first(got)); !written) return written;
  }
  if (std::ferror(file_.get()) != 0) return fail(spool_error());
  return {};
}

}  // namespace nessie::internal
