#include "libception/library.h"

#include <fcntl.h>
#include <fmt/core.h>
#include <sys/stat.h>
#include <unistd.h>

#include <algorithm>
#include <cstring>
#include <numeric>
#include <random>
#include <system_error>

namespace rocket::bench {
namespace {

constexpr std::size_t kWord = sizeof(std::uint64_t);

/// Valid until the next call. No two words of a library are alike.
Bytes content(std::uint64_t file, std::uint64_t offset, std::size_t length) {
  static std::vector<std::uint64_t> words;
  words.resize(length / kWord + 2);
  std::iota(words.begin(), words.end(), file << 40 | offset / kWord);
  return std::as_bytes(std::span(words)).subspan(offset % kWord, length);
}

/// Opens a file, does `work`, which returns whether it succeeded, and closes it.
template <class Work>
void with_file(const std::string& path, int flags, Work work) {
  const int file = ::open(path.c_str(), flags | O_CLOEXEC, 0644);
  if (file < 0 || !work(file)) give_up(path + ": " + std::generic_category().message(errno));
  ::close(file);
}

}  // namespace

std::uint64_t Library::size_of(std::uint64_t file) const {
  if (!varied) return size;
  constexpr double kSpread = 0.6;
  std::mt19937_64 random(file);
  const double factor = std::lognormal_distribution(-kSpread * kSpread / 2, kSpread)(random);
  return static_cast<std::uint64_t>(static_cast<double>(size) * std::min(factor, 4.0)) + 1;
}

void Library::make(const std::string& folder, std::size_t gap) const {
  ::mkdir(folder.c_str(), 0755);
  std::vector<std::uint64_t> order(count);
  std::iota(order.begin(), order.end(), 0);
  std::shuffle(order.begin(), order.end(), std::mt19937_64(count));
  for (const std::uint64_t number : order) {
    const std::uint64_t length = size_of(number);
    with_file(
        fmt::format("{}/{}.bin", folder, number), O_WRONLY | O_CREAT | O_TRUNC, [&](int file) {
          // The padding lies past the file's end, and the allocator cannot give it to the next.
          if (::fallocate(file, FALLOC_FL_KEEP_SIZE, 0, static_cast<off_t>(length + gap)) != 0 &&
              errno != EOPNOTSUPP) {
            return false;
          }
          for (std::uint64_t at = 0; at < length;) {
            const Bytes piece = content(number, at, std::min(rocketnet::kMiB, length - at));
            const ssize_t written = ::write(file, piece.data(), piece.size());
            if (written <= 0) return false;
            at += written;
          }
          return ::fdatasync(file) == 0 && ::posix_fadvise(file, 0, 0, POSIX_FADV_DONTNEED) == 0;
        });
  }
}

void Library::evict(const std::string& folder) const {
  for (std::uint64_t number = 0; number < count; ++number) {
    with_file(fmt::format("{}/{}.bin", folder, number), O_RDONLY,
              [](int file) { return ::posix_fadvise(file, 0, 0, POSIX_FADV_DONTNEED) == 0; });
  }
}

void add_settings(rocketnet::Settings& settings, Library& library) {
  using namespace rocketnet;
  settings.insert(settings.end(),
                  {{"count", "N", "Files (default 100)", count_into(library.count, 1)},
                   {"size", "SIZE", "Of each (default 32M)", into(library.size, parse_size)},
                   {"varied", "", "Sizes vary, as videos' do, and --size is their mean",
                    into(library.varied, parse_switch)}});
}

bool is_content(std::uint64_t file, std::uint64_t offset, Bytes bytes) {
  return std::memcmp(content(file, offset, bytes.size()).data(), bytes.data(), bytes.size()) == 0;
}

}  // namespace rocket::bench
