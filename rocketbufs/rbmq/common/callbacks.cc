#include "rbmq/common/callbacks.h"

namespace rbmq::internal {

// Where GCC inlines this, it takes a mark on the stack for a dangling pointer.
[[gnu::noinline]] void Signal::Node::link_before(Node& other) {
  unlink();
  previous = other.previous;
  next = &other;
  previous->next = other.previous = this;
}

void Signal::Node::unlink() {
  previous->next = next;
  next->previous = previous;
  previous = next = this;
}

Signal::~Signal() {
  while (observed()) ends_.next->unlink();
}

void Signal::notify() {
  if (!observed()) return;
  // The two marks stay in place whatever the callbacks remove, and are unlinked if the signal ends.
  Node cursor;
  Node last;
  cursor.link_before(*ends_.next);
  last.link_before(ends_);
  while (cursor.next != &last && cursor.next != &cursor) {
    Node& node = *cursor.next;
    cursor.link_before(*node.next);
    if (const auto callback = node.callback) (*callback)();
  }
}

Deferred::Deferred(rocketnet::Worker& worker, std::function<void()> callback)
    : poller_(
          worker,
          [this, callback = std::move(callback)]() -> std::size_t {
            if (!std::exchange(scheduled_, false)) return 0;
            callback();
            return 1;
          },
          [this] {
            return scheduled_ ? rocketnet::Duration::zero() : rocketnet::Duration::max();
          }) {}

}  // namespace rbmq::internal
