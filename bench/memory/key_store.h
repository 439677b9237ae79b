#pragma once

#include <cstdint>
#include <memory>
#include <span>
#include <string>
#include <string_view>
#include <vector>

namespace rocket::bench {

/// One thread's way into Nessie or a Redis, whose keys are numbers spelt in 16 bytes and may be
/// absent. Each call is one batch. Failures are thrown.
class KeyStore {
 public:
  /// `address` is Nessie's, or `redis://HOST:PORT`.
  [[nodiscard]] static std::unique_ptr<KeyStore> connect(const std::string& address);
  virtual ~KeyStore() = default;

  virtual void put(std::span<const std::uint64_t> keys, std::string_view value) = 0;
  /// Sets `absent` to the positions of those that are not there. The others must have `value`.
  virtual void get(std::span<const std::uint64_t> keys, std::string_view value,
                   std::vector<std::size_t>& absent) = 0;
  [[nodiscard]] virtual std::uint64_t count_keys() = 0;
  /// Makes a Redis an empty `allkeys-lfu` cache with the memory that it uses now.
  virtual void limit_to_present_size() {}
};

}  // namespace rocket::bench
