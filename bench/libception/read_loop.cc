// bench_read_loop FILE read|pread|random SECONDS: how many 4 KiB reads of a cached file a second.

#include <fcntl.h>
#include <unistd.h>

#include <algorithm>
#include <chrono>
#include <cstdint>
#include <cstdio>
#include <cstdlib>
#include <string_view>

int main(int argc, char** argv) {
  constexpr off_t kBlock = 4096;
  const int file = argc == 4 ? ::open(argv[1], O_RDONLY) : -1;
  // Few enough to stay in the processor's cache, where the shim's share of the time is greatest.
  const off_t blocks = std::min<off_t>(512, ::lseek(file, 0, SEEK_END) / kBlock);
  const std::string_view how = argc == 4 ? argv[2] : "";
  const bool plain = how == "read";
  const bool random = how == "random";
  if (blocks <= 0 || !(plain || random || how == "pread")) {
    std::fputs("usage: bench_read_loop FILE read|pread|random SECONDS\n", stderr);
    return 2;
  }

  alignas(kBlock) static char buffer[kBlock];
  const auto started = std::chrono::steady_clock::now();
  std::chrono::duration<double> took{};
  double reads = 0;
  for (std::uint64_t dice = 1; took.count() < std::atof(argv[3]);
       reads += static_cast<double>(blocks)) {
    ::lseek(file, 0, SEEK_SET);
    for (off_t block = 0; block < blocks; ++block) {
      dice = dice * 6364136223846793005 + 1442695040888963407;
      const off_t at = (random ? static_cast<off_t>(dice >> 33) % blocks : block) * kBlock;
      if ((plain ? ::read(file, buffer, kBlock) : ::pread(file, buffer, kBlock, at)) != kBlock) {
        std::perror(argv[1]);
        return 3;
      }
    }
    took = std::chrono::steady_clock::now() - started;
  }
  std::printf("{\"reads_per_s\": %.0f}\n", reads / took.count());
  return 0;
}
