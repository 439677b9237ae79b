#pragma once

#include <gtest/gtest.h>

#include <array>
#include <cstdint>
#include <string>
#include <vector>

#include "nessie/operation.h"
#include "sim/random.h"

// Random operations, a record of what they answered, and a check that it is linearizable.
// A key's state is a number: 0 if it is absent, else its count or the id of the put that wrote it.

namespace nessie::test {

enum class Action : std::uint8_t { kGet, kPut, kPutIfAbsent, kReplace, kErase, kIncrement };
enum class Answer : std::uint8_t {
  kUnknown,  ///< None came: it may take effect at any later time, or never.
  kDone,
  kNotFound,
  kExists,
  kRefused,  ///< It failed in a way that promises no effect.
};

/// Plain data, so that processes can write it to a file.
struct Event {
  std::uint32_t key = 0;
  Action action = Action::kGet;
  Answer answer = Answer::kUnknown;
  std::int64_t value = 0;     ///< Written, read, or summed to.
  std::int64_t expected = 0;  ///< What a kReplace is to replace.
  std::int64_t begin = 0;
  std::int64_t end = 0;
};

/// On failure, shows the first answer that no order can explain, and what led up to it.
[[nodiscard]] testing::AssertionResult linearizable(const std::vector<Event>& history);

/// One operation and the memory that it borrows.
struct Move {
  Event event;
  std::string key;
  std::string value;
  Operation operation;
};

/// Of the values. Few cells of a long length make a span, so they are soon used again.
using Lengths = std::array<unsigned, 3>;

/// Makes up operations on keys 0 to `keys` - 1, of which key 0 is a counter.
class Player {
 public:
  /// No two players of a history may have the same `number`.
  Player(std::uint64_t seed, unsigned number, unsigned keys, Lengths lengths);

  void choose(Move& move);
  /// The same, with only the value left to choose.
  void choose(Move& move, unsigned key, Action action);
  static void choose_get(Move& move, unsigned key);
  /// Turns the operation's result into the event's answer. A damaged value reads as -1.
  void record(Move& move);

 private:
  struct Seen {
    std::int64_t value = 0;
    Version version = 0;
  };

  [[nodiscard]] std::string spell(std::int64_t id) const;

  rocket::sim::Random random_;
  std::int64_t last_id_;
  Lengths lengths_;
  std::vector<Seen> seen_;
};

}  // namespace nessie::test
