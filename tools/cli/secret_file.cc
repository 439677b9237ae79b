#include "cli/secret_file.h"

#include <fcntl.h>
#include <fmt/format.h>
#include <grp.h>
#include <sys/stat.h>

#include <array>
#include <filesystem>

#include "base/system.h"
#include "rocketnet/log.h"
#include "rocketnet/options.h"

namespace rocket::cli {
namespace {

using namespace rocketnet;

bool write_secret(const internal::Fd& file, const group* readers) {
  std::array<unsigned char, 32> bytes{};
  if (::getentropy(bytes.data(), bytes.size()) != 0) return false;
  const std::string text = fmt::format("{:02x}\n", fmt::join(bytes, ""));
  if (readers != nullptr && (::fchown(file.get(), static_cast<uid_t>(-1), readers->gr_gid) != 0 ||
                             ::fchmod(file.get(), 0640) != 0)) {
    return false;
  }
  return ::write(file.get(), text.data(), text.size()) == std::ssize(text) &&
         ::fsync(file.get()) == 0;
}

Result<void> create(const std::string& path, const group* readers) {
  std::error_code ignored;  // Making the file then fails, and says why.
  std::filesystem::create_directories(std::filesystem::path(path).parent_path(), ignored);
  // It gets its name only when it is whole, and never replaces another.
  std::string temporary = path + ".XXXXXX";
  const internal::Fd file(::mkostemp(temporary.data(), O_CLOEXEC));
  const bool made =
      file && write_secret(file, readers) && ::link(temporary.c_str(), path.c_str()) == 0;
  const int cause = errno;
  if (file) ::unlink(temporary.c_str());
  if (made) log(LogLevel::kInfo, "made a secret in " + quote(path));
  if (made || cause == EEXIST) return {};
  return fail(internal::system_error("cannot make " + quote(path), cause));
}

}  // namespace

Result<void> ensure_secret_file(const std::string& path, const std::string& group) {
  if (::access(path.c_str(), F_OK) != 0) {
    // NOLINTNEXTLINE(concurrency-mt-unsafe): the command has one thread.
    const auto* const readers = group.empty() ? nullptr : ::getgrnam(group.c_str());
    if (!group.empty() && readers == nullptr) {
      return fail(Errc::kInvalidArgument, "there is no group " + quote(group));
    }
    if (auto made = create(path, readers); !made) return made;
  }
  return load_secret(path).map([](const std::string&) {});
}

}  // namespace rocket::cli
