#pragma once

#include "rocketbufs/fixture.h"
#include "rocketbufs/rbmq.h"

namespace rocket::test {

using rbmq::Broker;
using rbmq::Message;
using rbmq::Publisher;
using rbmq::Subscriber;
using rbmq::WhenSlow;

inline Strings numbered(std::string_view prefix, std::size_t count, std::size_t padding = 0) {
  Strings all;
  for (std::size_t i = 0; i < count; ++i) {
    all.push_back(std::string(prefix) + std::to_string(i) + std::string(padding, ' '));
  }
  return all;
}

/// A broker in the test's process, and its clients, each with a thread of its own.
class WithBroker {
 protected:
  /// Records "topic:message", and a gap as "pattern lost N" or "pattern lost ?".
  struct Reader {
    ~Reader() { paused = false; }

    std::atomic<bool> paused = false;
    Seen<std::string> messages;
    Seen<Message> heads;  ///< Without their text.
    Seen<std::optional<Error>> outages;
    std::optional<Subscriber> subscriber;
  };

  void start_with(const rbmq::BrokerOptions& settings, const Options& options) {
    broker.emplace(must(Broker::start(settings, Runtime(options))));
    if (!broker->addresses().empty()) address_ = broker->addresses().front();
  }
  [[nodiscard]] const std::string& address() const { return address_; }

  Broker::Entry entry(const std::string& name, const std::string& group = "") {
    for (const auto& one : broker->report().entries) {
      if (one.name == name && one.group == group) return one;
    }
    return {};
  }

  Publisher publisher(const Options& options = test_options()) {
    return must(Publisher::connect(address(), Runtime(options), client));
  }

  std::unique_ptr<Reader> reader(const Strings& patterns,
                                 const rbmq::SubscribeOptions& options = {}) {
    auto made = std::make_unique<Reader>();
    Reader* const self = made.get();
    self->subscriber = must(Subscriber::connect(address(), Runtime(test_options(2)), client));
    self->subscriber->set_outage_cb([self](const auto& why) { self->outages.add(why); });
    self->subscriber->set_gap_cb([self](const rbmq::Gap& gap) {
      self->messages.add(std::string(gap.pattern) + " lost " +
                         (gap.messages ? std::to_string(*gap.messages) : "?"));
    });
    const auto record = [self](const Message& message) {
      while (self->paused) std::this_thread::sleep_for(1ms);
      self->heads.add({{}, {}, message.receipt, message.redelivered});
      self->messages.add(std::string(message.topic).append(":").append(message.text()));
    };
    for (const auto& pattern : patterns)
      must(self->subscriber->subscribe(pattern, record, options));
    return made;
  }

  static void publish_all(Publisher& sender, const std::string& topic, const Strings& messages) {
    for (const std::string& message : messages) must(sender.publish(topic, message));
    must(sender.flush(kTimeout));
  }

  /// Publishes numbered messages of 4 KiB until the topic stays held back. Returns how many.
  static std::size_t publish_until_held(Publisher& sender, const std::string& name) {
    const auto topic = must(sender.topic(name));
    std::size_t sent = 0;
    for (bool held = false; !held && sent < 20000;) {
      const auto room = sender.borrow(topic, 4096 + 5, false);
      held = !room && !sender.flush(200ms);
      if (!room) continue;
      const std::string message = std::to_string(sent++) + std::string(4096, ' ');
      std::memcpy(room->data(), message.data(), message.size());
      must(sender.commit(*room, message.size()));
    }
    EXPECT_LT(sent, 20000U);
    return sent;
  }

  rbmq::ClientOptions client;
  std::optional<Broker> broker;

 private:
  std::string address_;
};

}  // namespace rocket::test
