#pragma once

#include <deque>
#include <list>
#include <memory>

#include "cards/interposer/system.h"

namespace rocket::cards {

/// The asynchronous events that are waiting to be given to the readers of one context.
///
/// libibverbs passes `async_fd` to the kernel whenever it creates a queue, so no other descriptor
/// can stand in for it. To make it readable, each injected event overflows a private completion
/// queue, and then takes the place of the real event that reports the overflow.
class InjectedAsyncEvents {
 public:
  void add(ibv_context* context, const ibv_context_ops& real_ops, const ibv_async_event& event);

  /// If `event` reports one of the overflows, acknowledges it and returns true.
  [[nodiscard]] bool absorb(ibv_async_event& event);

  /// Returns false if none is waiting.
  [[nodiscard]] bool take(ibv_async_event& event);

  void forget(const ibv_qp* qp);

 private:
  template <typename T>
  using Owned = std::unique_ptr<T, int (*)(T*)>;

  struct Overflow {
    Owned<ibv_pd> domain;
    Owned<ibv_cq> completions;
    Owned<ibv_qp> queue_pair;
  };

  std::deque<ibv_async_event> events_;
  std::list<Overflow> overflows_;
};

}  // namespace rocket::cards
