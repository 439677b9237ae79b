#pragma once

#include <functional>
#include <memory>
#include <utility>

#include "rocketnet/poller.h"

// How the parts of stored topics call one another back. Each callback ends with the object that
// asked for it, so none can run on an owner that is gone. All belong to one worker's thread.

namespace rbmq::internal {

/// Stands for a call that will end in a callback. Once it is destroyed the callback never runs,
/// though the call may still take effect. The callback may destroy it.
using Pending = std::shared_ptr<void>;

/// The callee's end of a `Pending`.
template <class T>
class Completion {
 public:
  using Callback = std::function<void(T)>;

  /// Returns the caller's end.
  [[nodiscard]] Pending bind(Callback callback) {
    const auto owned = std::make_shared<Callback>(std::move(callback));
    callback_ = owned;
    return owned;
  }

  [[nodiscard]] bool wanted() const { return !callback_.expired(); }

  /// Runs the callback, unless it has run or is no longer wanted.
  void operator()(T value) {
    if (const auto callback = std::exchange(callback_, {}).lock()) (*callback)(std::move(value));
  }

 private:
  std::weak_ptr<Callback> callback_;
};

/// Tells its observers that something has changed. Their callbacks may add and destroy observers,
/// and destroy the signal.
class Signal {
 public:
  Signal() = default;
  Signal(const Signal&) = delete;
  Signal& operator=(const Signal&) = delete;
  ~Signal();

  /// Calls each observer that was there before the call, oldest first.
  void notify();
  [[nodiscard]] bool observed() const { return ends_.next != &ends_; }

 private:
  friend class Observer;

  /// A node of a circular list. One that is in no list points to itself.
  struct Node {
    Node() = default;
    Node(const Node&) = delete;
    Node& operator=(const Node&) = delete;
    ~Node() { unlink(); }

    void link_before(Node& other);
    void unlink();

    Node* previous = this;
    Node* next = this;
    std::shared_ptr<std::function<void()>> callback;  ///< Null in a node that only marks a place.
  };

  Node ends_;
};

/// Hears of one signal at a time, until either is destroyed.
class Observer {
 public:
  explicit Observer(std::function<void()> callback) {
    node_.callback = std::make_shared<std::function<void()>>(std::move(callback));
  }
  Observer(Signal& signal, std::function<void()> callback) : Observer(std::move(callback)) {
    observe(signal);
  }

  /// Replaces the signal that it observed before. It allocates nothing.
  void observe(Signal& signal) { node_.link_before(signal.ends_); }
  void stop() { node_.unlink(); }

 private:
  Signal::Node node_;
};

/// Runs a callback once in the worker's next turn, however often it was scheduled. It gathers the
/// work of many requests into one flush. Each costs a test in every turn, so a component has one,
/// and keeps its own list of what is due.
class Deferred {
 public:
  Deferred(rocketnet::Worker& worker, std::function<void()> callback);

  void schedule() { scheduled_ = true; }

 private:
  bool scheduled_ = false;
  rocketnet::Poller poller_;
};

}  // namespace rbmq::internal
