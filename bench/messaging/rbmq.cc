// Clients of an `rbmq broker`. Its own flow control stands in for a window.

#include "rocketbufs/rbmq.h"

#include "messaging/paced.h"
#include "messaging/suite.h"

namespace {

using namespace rocket::bench;
using namespace rbmq;
using rocketnet::must;

/// A publisher on one topic, once that has its subscribers.
class Sender {
 public:
  Sender(const Run& run, const Runtime& runtime, const std::string& topic, std::size_t subscribers)
      : publisher_(must(Publisher::connect(run.address, runtime))),
        topic_(must(publisher_.topic(topic))) {
    must(publisher_.wait_for_subscribers(topic, subscribers, kTimeout));
  }

  void send(Bytes message) { must(publisher_.publish(topic_, message)); }

  void finish() {
    // A subscriber leaves as soon as it has the last message, and reports for itself.
    const auto flushed = publisher_.flush(kTimeout);
    if (!flushed && flushed.error().code() != Errc::kClosed) must(flushed);
  }

 private:
  Publisher publisher_;
  Publisher::Topic topic_;
};

class Receiver {
 public:
  Receiver(const Run& run, const Runtime& runtime, const std::string& topic,
           std::function<void(const Message&)> callback)
      : runtime_(runtime), subscriber_(must(Subscriber::connect(run.address, runtime))) {
    subscriber_.set_broker_lost_cb([this](const Error& why) { lost_ = why; });
    must(subscriber_.subscribe(topic, std::move(callback)));
  }

  template <class Done>
  void receive_until(Done done) {
    poll_until(runtime_, lost_, done);
  }

 private:
  std::optional<Error> lost_;
  Runtime runtime_;
  Subscriber subscriber_;
};

/// What paced.h asks for.
class Client {
 public:
  Client(const Run& run, const std::string& topic, bool /*urgent*/, const Options& options)
      : run_(run),
        runtime_(options),
        receiver_(run, runtime_, topic, [this](const Message& message) {
          ++received_;
          take_(message.bytes);
        }) {}

  void prepare(const std::string& topic) {
    sender_.emplace(run_, runtime_, topic, run_.subscribers);
  }

  void publish(const std::string& /*topic*/, Bytes message) {
    sender_->send(message);
    runtime_.poll();
  }

  void finish() { sender_->finish(); }

  void receive(std::function<void(Bytes)> take) {
    take_ = std::move(take);
    receiver_.receive_until([this, before = received_] { return received_ > before; });
  }

 private:
  const Run& run_;
  Runtime runtime_;
  std::uint64_t received_ = 0;
  std::function<void(Bytes)> take_;
  Receiver receiver_;
  std::optional<Sender> sender_;
};

struct Ends {
  Options options;

  void publish(const Run& run, Source& source) const {
    Sender sender(run, Runtime(options), run.topic(kStreamTopic), run.subscribers);
    while (!source.done()) sender.send(source.next());
    sender.finish();
  }

  void subscribe(const Run& run, Sink& sink) const {
    Receiver receiver(run, Runtime(options), run.topic(kStreamTopic),
                      [&](const Message& message) { sink.take(message.bytes); });
    announce_ready(run.address);
    receiver.receive_until([&] { return sink.done(); });
  }

  [[nodiscard]] Figures ping(const Run& run, Source& source, Sink& sink) const {
    const Runtime runtime(options);
    Receiver receiver(run, runtime, run.topic(kPongTopic),
                      [&](const Message& message) { sink.take(message.bytes); });
    Sender sender(run, runtime, run.topic(kPingTopic), 1);
    const auto send = [&] { sender.send(source.next()); };
    const auto echoed = [&] { return sink.taken() == source.made(); };
    return time_round_trips(source, sink, send, [&] { receiver.receive_until(echoed); });
  }

  void echo(const Run& run, Sink& sink) const {
    const Runtime runtime(options);
    Sender sender(run, runtime, run.topic(kPongTopic), 0);
    Receiver receiver(run, runtime, run.topic(kPingTopic), [&](const Message& message) {
      sender.send(message.bytes);
      sink.take(message.bytes);
    });
    announce_ready(run.address);
    receiver.receive_until([&] { return sink.done(); });
    sender.finish();
  }
};

}  // namespace

int main(int argc, char** argv) {
  Ends ends;
  System system{.program = "bench_rbmq",
                .summary = "Measure an rbmq broker",
                .example_address = "tcp://127.0.0.1:7400",
                .publish = std::bind_front(&Ends::publish, &ends),
                .subscribe = std::bind_front(&Ends::subscribe, &ends),
                .ping = std::bind_front(&Ends::ping, &ends),
                .echo = std::bind_front(&Ends::echo, &ends),
                .publish_at_rate =
                    [&](const Run& run, Source& source) {
                      publish_at_rate<Client>(run, source, ends.options);
                    },
                .ping_at_rate =
                    [&](const Run& run, Source& source, Sink& sink) {
                      return ping_at_rate<Client>(run, source, sink, ends.options);
                    }};
  add_runtime_settings(system.settings, ends.options);
  return run_program(system, argc, argv);
}
