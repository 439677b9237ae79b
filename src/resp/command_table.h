#pragma once

#include <array>
#include <cstdint>
#include <deque>
#include <span>
#include <utility>

#include "base/check.h"
#include "resp/service.h"
#include "server/counter.h"

namespace rocketnet::resp {

/// A command that the server answers itself.
struct Builtin {
  CommandSpec spec;
  void (*run)(Connection&, Words) = nullptr;
};

/// The server's commands and a service's, by name in any letter case.
class CommandTable {
 public:
  struct Entry : Builtin {
    std::size_t number = 0;  ///< The service's, if `run` is null.
    internal::Counter calls;

    [[nodiscard]] bool has(CommandSpec::Flag flag) const { return (spec.flags & flag) != 0; }
    [[nodiscard]] bool takes(std::size_t words) const {
      return spec.arity < 0 ? std::cmp_greater_equal(words, -spec.arity)
                            : std::cmp_equal(words, spec.arity);
    }
  };

  CommandTable(std::span<const CommandSpec> service, std::span<const Builtin> builtins) {
    for (std::size_t i = 0; i < service.size(); ++i) add({.spec = service[i]}, i);
    for (const Builtin& builtin : builtins) add(builtin, 0);
  }

  /// Null if there is none.
  [[nodiscard]] Entry* find(std::string_view name) const { return slots_[slot_of(name)]; }
  [[nodiscard]] const std::deque<Entry>& entries() const { return entries_; }

 private:
  static constexpr std::size_t kSlots = 512;

  /// The slot that has the name, or else a free one.
  [[nodiscard]] std::size_t slot_of(std::string_view name) const {
    std::size_t slot = 0;
    for (const char c : name.substr(0, 16)) slot = slot * 31 + (c | 0x20);
    for (slot %= kSlots; slots_[slot] != nullptr; slot = (slot + 1) % kSlots) {
      if (is_word(name, slots_[slot]->spec.name)) break;
    }
    return slot;
  }

  void add(const Builtin& command, std::size_t number) {
    ROCKET_CHECK(entries_.size() < kSlots / 2);
    Entry*& slot = slots_[slot_of(command.spec.name)];
    if (slot != nullptr) return;
    slot = &entries_.emplace_back();
    static_cast<Builtin&>(*slot) = command;
    slot->number = number;
  }

  std::deque<Entry> entries_;
  std::array<Entry*, kSlots> slots_{};
};

}  // namespace rocketnet::resp
