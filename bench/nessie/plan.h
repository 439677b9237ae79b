#pragma once

#include <cstdint>
#include <string>

#include "common/measure.h"
#include "nessie/client.h"
#include "nessie/workload.h"

namespace rocket::bench {

/// What nessie-bench has been asked to run. `settings` says what each field means.
struct Plan {
  std::string address;
  std::uint64_t keys = 100'000;
  std::size_t key_bytes = sizeof(KeyText);
  std::size_t value_bytes = 256;
  std::uint64_t get_percent = 90;
  double skew = 0;
  std::size_t batch = 1;
  std::size_t threads = 1;
  std::uint64_t rate = 0;
  unsigned replicas = 0;
  bool load = false;
  bool heap = false;
  std::uint64_t hosts = 1;
  std::uint64_t host = 0;
  Timing timing;
  nessie::ClientOptions options;

  std::string table;
  std::uint64_t scan_percent = 0;
  std::size_t scan_length = 100;
  bool ycsb_e = false;  ///< Scans have random lengths, and puts add keys.
  bool shuffle = false;
  std::size_t spike_threads = 0;

  [[nodiscard]] bool ordered() const { return !table.empty() || ycsb_e; }
  /// They fill this plan, which must outlive them.
  [[nodiscard]] rocketnet::Settings settings();
  [[nodiscard]] rocketnet::Result<void> check() const;

 private:
  [[nodiscard]] rocketnet::Result<void> choose_workload(std::string_view name);
};

}  // namespace rocket::bench
