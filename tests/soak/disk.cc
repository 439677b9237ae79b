// Libception's parts of the soak. Programs with the shim read files that are not cached, and must
// get the right bytes whatever becomes of Reception.

#include <fcntl.h>
#include <fmt/core.h>
#include <unistd.h>

#include "common/seccomp.h"
#include "libception/control.h"
#include "soak/client.h"
#include "soak/stage.h"

namespace rocket::soak {
namespace disk {
namespace {

using namespace std::chrono_literals;

constexpr unsigned kReaders = 3;
constexpr std::size_t kPieceBytes = 96 * rocketnet::kKiB;
constexpr std::size_t kPieces = 48;

struct Ledger {
  std::array<Count, kReaders> pieces;
};

/// Differs from its neighbours in every place.
std::string_view piece(std::size_t number) {
  static const std::string text = test::random_bytes(kPieceBytes + kPieces);
  return std::string_view(text).substr(number, kPieceBytes);
}

/// LEDGER NUMBER FILE
ROCKET_ROLE(reader) {
  Count& pieces = open_ledger<Ledger>(arguments.at(0)).pieces.at(std::stoul(arguments.at(1)));
  std::string bytes(kPieceBytes, '\0');
  for (announce_ready();;) {
    const rocketnet::internal::Fd file(::open(arguments.at(2).c_str(), O_RDONLY | O_CLOEXEC));
    ::fdatasync(file.get());
    ::posix_fadvise(file.get(), 0, 0, POSIX_FADV_DONTNEED);
    for (std::size_t number = 0; number < kPieces; ++number, ++pieces, pace(100ms)) {
      if (number == kPieces / 4 && injects("loss")) ::lseek(file.get(), 1, SEEK_CUR);
      if (::read(file.get(), bytes.data(), bytes.size()) != std::ssize(bytes) ||
          bytes != piece(number)) {
        broken(fmt::format("piece {} of the file was read wrongly", number));
      }
    }
  }
}

}  // namespace
}  // namespace disk

void soak_libception(Stage& stage, Fate reception) {
  const std::string socket = stage.path("socket");
  stage.add_server("reception", {test::command("reception"), "--socket", socket, "--solid-state"},
                   reception);
  // In a container, the shim would otherwise do nothing.
  const std::string harmless_filters = fmt::format("{}={}", libception::kSeccompVariable,
                                                   libception::count_seccomp_filters().value_or(0));
  std::string contents;
  for (std::size_t number = 0; number < disk::kPieces; ++number) contents += disk::piece(number);
  for (unsigned reader = 0; reader < disk::kReaders; ++reader) {
    const std::string file = stage.path(fmt::format("file{}", reader));
    test::write_file(file, contents);
    Arguments words = test::role("reader", {stage.path("ledger"), std::to_string(reader), file});
    words.insert(words.begin(), {"env", "LD_PRELOAD=" + test::built("lib/libdeception.so"),
                                 "LIBCEPTION_SOCKET=" + socket, harmless_filters});
    stage.add_client(fmt::format("reader {}", reader), words,
                     reader == 0 ? Fate::kSpared : Fate::kKilled);
  }
  stage.play();

  std::uint64_t pieces = 0;
  for (const Count& each : open_ledger<disk::Ledger>(stage.path("ledger")).pieces) {
    stage.await("a reader to go on", [&, before = each.load()] { return each > before; });
    pieces += each;
  }
  std::uint64_t fetched = 0;
  std::uint64_t ignored = 0;  // All calls are, if $TMPDIR is not on a disk.
  stage.await("the shims to find Reception", [&] {
    const auto stats = libception::read_stats(socket).value_or(libception::Stats());
    for (const auto& device : stats.devices) fetched += device.counters.fetched_bytes;
    ignored = stats.ignored;
    return fetched + ignored > 0;
  });
  stage.note(fmt::format("{} MiB checked; the last Reception fetched {} MiB, and ignored {} calls",
                         pieces * disk::kPieceBytes / rocketnet::kMiB, fetched / rocketnet::kMiB,
                         ignored));
}

}  // namespace rocket::soak
