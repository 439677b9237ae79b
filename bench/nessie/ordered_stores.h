#pragma once

#include <functional>
#include <memory>
#include <span>

#include "nessie/ordered_data.h"
#include "nessie/plan.h"

// The systems with ordered keys that nessie-bench can drive. Failures are thrown.

namespace rocket::bench {

struct OrderedEntry {
  OrderedKey key;
  std::string_view value;
};

/// One thread's way into a table. Each call sees every write that ended before it.
class OrderedDriver {
 public:
  virtual ~OrderedDriver() = default;

  /// The value lasts until the next call.
  [[nodiscard]] virtual std::string_view get(std::string_view key) = 0;
  /// Reads `length` entries, which all come before `bound`.
  virtual void scan(std::string_view from, std::string_view bound, std::size_t length,
                    ScanCheck& check) = 0;
  virtual void put(std::string_view key, std::string_view value) = 0;
  /// Puts them in the quickest way. If `sorted`, they follow all that the table has.
  virtual void load(std::span<const OrderedEntry> entries, bool sorted) = 0;
  virtual void finish_loading() {}
};

struct OrderedStore {
  std::function<std::unique_ptr<OrderedDriver>()> open;
  /// Null for the peers.
  std::shared_ptr<nessie::Client> nessie{};
};

/// The plan's address is Nessie's, `redis://HOST:PORT` for a sorted set, `etcd://HOST:PORT`, or
/// `lmdb://FOLDER` for a database inside this process.
[[nodiscard]] OrderedStore connect_to_table(const Plan& plan);

/// `place` is `HOST:PORT`.
[[nodiscard]] std::unique_ptr<OrderedDriver> connect_to_etcd(const std::string& place);

}  // namespace rocket::bench
