#pragma once

#include <functional>
#include <memory>
#include <utility>

#include "core/reactor.h"

namespace rocketnet::internal {

/// A thread for the verbs calls that wait for a card's firmware or pin memory, so that no worker
/// does. It runs tasks in order. Any thread may use it, and it lasts as long as the process.
class SetupThread {
 public:
  /// Starts the three threads, unless they run already. Errors: kLimit.
  [[nodiscard]] static Result<void> start();
  /// For queue pairs, buffers and the cards' events.
  [[nodiscard]] static SetupThread& for_queues();
  /// For regions, which may take seconds each and must not hold up a connection.
  [[nodiscard]] static SetupThread& for_regions();
  /// For destroying the connection manager's identifiers. The kernel has that wait until the card
  /// has sent their last message, which a card in trouble may never do.
  [[nodiscard]] static SetupThread& for_identifiers();

  SetupThread();

  void run(std::function<void()> task) { reactor_.hand_over(std::move(task)); }

  /// Runs `work` here, and then `done` with its result on the thread of `worker`, if that still
  /// exists. `done` may be destroyed on either thread, so it must own nothing of the worker's.
  template <class Work, class Done>
  void run(Work work, std::weak_ptr<Reactor> worker, Done done) {
    run([work = std::move(work), worker = std::move(worker), done = std::move(done)] {
      const auto result = std::make_shared<decltype(work())>(work());
      if (const auto reactor = worker.lock()) reactor->hand_over([done, result] { done(*result); });
    });
  }

  /// Lets go of `object` here, where its destructor may take its time.
  void release(std::shared_ptr<const void> object) {
    if (object) run([object = std::move(object)] {});
  }

  /// For watches, which only this thread may make.
  [[nodiscard]] const std::shared_ptr<EventLoop>& loop() const { return reactor_.loop(); }

 private:
  Reactor reactor_{{.wait = WaitPolicy::kSleep}};
};

}  // namespace rocketnet::internal
