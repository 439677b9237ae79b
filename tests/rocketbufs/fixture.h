#pragma once

#include <atomic>
#include <cstring>
#include <mutex>
#include <string>
#include <vector>

#include "rocketbufs/rocketbufs.h"
#include "support/files.h"
#include "support/results.h"
#include "support/transports.h"
#include "support/waiting.h"

namespace rocket::test {

using namespace rocketbufs;
using namespace std::chrono_literals;
using rocketnet::must;
using Strings = std::vector<std::string>;

/// What callbacks have reported, for the test's thread to read.
template <class T>
class Seen {
 public:
  void add(T value) {
    const std::lock_guard lock(mutex_);
    values_.push_back(std::move(value));
  }
  [[nodiscard]] std::size_t size() const { return (std::lock_guard(mutex_), values_.size()); }
  [[nodiscard]] std::vector<T> all() const { return (std::lock_guard(mutex_), values_); }
  /// All of them, once there are `count`, or when patience runs out.
  std::vector<T> await(std::size_t count) const {
    EXPECT_TRUE(eventually([&] { return size() >= count; })) << size() << " of " << count;
    return all();
  }

 private:
  mutable std::mutex mutex_;
  std::vector<T> values_;
};

inline Options test_options(unsigned threads = 1) {
  return {
      .threads = threads, .block_timeout = kTimeout, .linger = 5s, .network = network_options()};
}

inline Result<void> send(rOut& out, bid_t bid, std::string_view text, bool blocking = BLOCK,
                         void* context = NO_CTX) {
  const buf_segment segment = out.get_output_segment(bid, text.size(), blocking);
  if (segment) text.copy(reinterpret_cast<char*>(segment.data()), text.size());
  return out.deliver(segment, text.size(), context);
}

/// `count` messages of every size up to `largest`, the empty one included.
inline Strings assorted(std::size_t count, std::size_t largest, std::uint64_t seed = 1) {
  const std::string pool = random_bytes(largest + count, seed);
  Strings messages;
  for (std::size_t i = 0; i < count; ++i) {
    const std::size_t size = i % 7 < 3 ? i % 3 * 20 : i * 7919 % (largest + 1);
    messages.push_back(pool.substr(i, size));
  }
  return messages;
}

/// An rIn that records what it is given.
struct Recorder {
  explicit Recorder(const Connection& connection, bool consumes = true) : in(connection) {
    in.set_data_arrived_cb([this, consumes](bid_t bid, const buf_segment& segment) {
      data.add(std::string(segment.text()));
      if (consumes) (void)in.data_consumed(bid, segment.size());
    });
    in.set_control_msg_cb(
        [this](control_msg message) { control.add(std::string(message.text())); });
    in.set_peer_lost_cb([this](const Error& why) { lost.add(why); });
  }

  Seen<std::string> data;
  Seen<std::string> control;
  Seen<Error> lost;
  rIn in;
};

/// A listener on one runtime, and callers on another.
class BuffersTest : public TransportTest {
 protected:
  struct Ends {
    Connection near;  ///< On `here`, where the listener is.
    Connection far;
  };

  BuffersTest() {
    listener.set_conn_cb([this](Connection& connection) { accepted.store(connection); });
  }

  Ends connect(const Runtime& from) {
    Connection far(listener.address(), from);
    return {accepted.take(), far};
  }
  Ends connect() { return connect(there); }

  /// A subscriber to `out`, once its subscription is in force.
  std::unique_ptr<Recorder> subscriber(bid_t bid, RingSize size, bool consumes = true) {
    const std::size_t before = out.subscriber_count(bid);
    const Ends ends = connect();
    must(out.add_conn(ends.near));
    auto recorder = std::make_unique<Recorder>(ends.far, consumes);
    must(recorder->in.subscribe(bid, size));
    EXPECT_TRUE(eventually([&] { return out.subscriber_count(bid) > before; }));
    return recorder;
  }

  /// Sends until the buffer has stayed full for a while, and returns what was sent.
  static Strings fill(rOut& sender, bid_t bid, std::size_t bytes) {
    Strings sent;
    for (int refusals = 0; refusals < 30 && sent.size() < 10000;) {
      std::string message = random_bytes(bytes, sent.size());
      if (send(sender, bid, message, NON_BLOCK)) {
        sent.push_back(std::move(message));
        refusals = 0;
      } else {
        ++refusals;
        idle_for(5ms);
      }
    }
    return sent;
  }

  class Slot {
   public:
    void store(const Connection& connection) { (std::lock_guard(mutex_), held_ = connection); }
    Connection take() {
      EXPECT_TRUE(eventually([this] { return (std::lock_guard(mutex_), held_.has_value()); }));
      return (std::lock_guard(mutex_), std::exchange(held_, std::nullopt)).value();
    }

   private:
    std::mutex mutex_;
    std::optional<Connection> held_;
  };

  const Runtime here{test_options()};
  const Runtime there{test_options()};
  Slot accepted;
  Listener listener{fresh_address(), here};
  rOut out{here};
};

}  // namespace rocket::test
