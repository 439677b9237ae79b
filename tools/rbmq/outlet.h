#pragma once

#include <memory>

#include "rbmq/commands.h"

namespace rbmq::tool {

/// Where `rbmq pub` sends its messages.
class Outlet {
 public:
  virtual ~Outlet() = default;

  /// Both fail with kTimeout while the topic is held back.
  [[nodiscard]] virtual Result<void> send(std::string_view message, Duration timeout) = 0;
  [[nodiscard]] virtual Result<void> flush(Duration timeout) = 0;
  /// Why it has failed for good, if it has.
  [[nodiscard]] virtual std::optional<Error> error() const = 0;
  /// How many of the messages that were `sent` are confirmed, with no gap, if it can tell.
  [[nodiscard]] virtual std::optional<std::uint64_t> count_confirmed(std::uint64_t sent,
                                                                     bool is_flushed) = 0;
  [[nodiscard]] virtual std::string_view why_held_back() const = 0;
};

// `args` must outlive the outlet.

/// For a topic that is not stored.
[[nodiscard]] std::unique_ptr<Outlet> open_publisher_outlet(const PubArguments& args,
                                                            const Runtime& runtime,
                                                            Publisher publisher,
                                                            Publisher::Topic topic);
/// For one that is. Throws `rocketnet::Exception`.
[[nodiscard]] std::unique_ptr<Outlet> open_producer_outlet(const PubArguments& args);

}  // namespace rbmq::tool
