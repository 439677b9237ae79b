// NATS JetStream, through its makers' C client. The topic is a stream and its one subject.

#include <atomic>
#include <sstream>
#include <thread>

#include "common/nats.h"
#include "log/program.h"

namespace rocket::bench::log {
namespace {

using nats::check;
using nats::make;
using nats::Owned;

/// `addresses` has commas between them. The first that answers is used.
Owned<natsConnection> connect(const std::string& addresses, Goal goal) {
  std::vector<std::string> urls;
  std::istringstream list(addresses);
  for (std::string url; std::getline(list, url, ',');) urls.push_back(url);
  std::vector<const char*> pointers(urls.size());
  for (std::size_t i = 0; i < urls.size(); ++i) pointers[i] = urls[i].c_str();

  const auto options = make(::natsOptions_Destroy, ::natsOptions_Create);
  check(::natsOptions_SetServers(options.get(), pointers.data(), static_cast<int>(urls.size())));
  check(::natsOptions_SetNoRandomize(options.get(), true));
  check(::natsOptions_SetReconnectWait(options.get(), 20));
  check(::natsOptions_SetIOBufSize(options.get(), nats::kBufferBytes));
  check(::natsOptions_SetSendAsap(options.get(), goal == Goal::kLatency));
  return make(::natsConnection_Destroy, ::natsConnection_Connect, options.get());
}

class StreamProducer final : public Producer {
 public:
  StreamProducer(const Run& run, Goal goal, std::size_t window)
      : subject_(run.topic), connection_(connect(run.address, goal)) {
    jsOptions options;
    check(::jsOptions_Init(&options));
    options.PublishAsync.MaxPending = static_cast<std::int64_t>(window);
    options.PublishAsync.StallWait = nats::kTimeoutMs;
    options.PublishAsync.ErrHandlerClosure = &refused_;
    options.PublishAsync.ErrHandler = [](jsCtx*, jsPubAckErr*, void* refused) {
      *static_cast<std::atomic<bool>*>(refused) = true;
    };
    context_ = make(::jsCtx_Destroy, ::natsConnection_JetStream, connection_.get(), &options);
  }

  void send(Bytes value) override {
    check(::js_PublishAsync(context_.get(), subject_.c_str(), value.data(),
                            static_cast<int>(value.size()), nullptr));
  }

  void flush() override {
    jsPubOptions options = waiting(nats::kTimeoutMs);
    check(::js_PublishAsyncComplete(context_.get(), &options));
    if (refused_) give_up("JetStream refused a record");
  }

  /// The library leaves retrying to its user. The id lets the stream drop a repeat.
  void send_through_failures(Bytes value) override {
    const auto began = Clock::now();
    const std::string id = std::to_string(began.time_since_epoch().count());
    jsPubOptions options = waiting(100);
    options.MsgId = id.c_str();
    for (;; std::this_thread::sleep_for(std::chrono::milliseconds(10))) {
      const natsStatus status =
          ::js_Publish(nullptr, context_.get(), subject_.c_str(), value.data(),
                       static_cast<int>(value.size()), &options, nullptr);
      if (status == NATS_OK || Clock::now() > began + kTimeout) return check(status);
    }
  }

 private:
  static jsPubOptions waiting(std::int64_t milliseconds) {
    jsPubOptions options;
    check(::jsPubOptions_Init(&options));
    options.MaxWait = milliseconds;
    return options;
  }

  std::atomic<bool> refused_ = false;
  std::string subject_;
  Owned<natsConnection> connection_;
  Owned<jsCtx> context_{nullptr, ::jsCtx_Destroy};
};

/// An ordered consumer, which is the fastest kind: it is pushed to, and acknowledges nothing.
class StreamConsumer final : public Consumer {
 public:
  StreamConsumer(const Run& run, std::uint64_t offset)
      : connection_(connect(run.address, Goal::kLatency)),
        context_(make(::jsCtx_Destroy, ::natsConnection_JetStream, connection_.get(), nullptr)) {
    jsSubOptions options;
    check(::jsSubOptions_Init(&options));
    options.Ordered = true;
    options.Config.DeliverPolicy = js_DeliverByStartSequence;
    options.Config.OptStartSeq = offset + 1;
    subscription_ = make(::natsSubscription_Destroy, ::js_SubscribeSync, context_.get(),
                         run.topic.c_str(), nullptr, &options, nullptr);
  }

  bool poll(const Take& take, std::chrono::milliseconds timeout) override {
    natsMsg* next = nullptr;
    const natsStatus status =
        ::natsSubscription_NextMsg(&next, subscription_.get(), timeout.count());
    const Owned<natsMsg> message(next, ::natsMsg_Destroy);
    if (status == NATS_TIMEOUT) return false;
    check(status);
    take(nats::data_of(*message));
    return true;
  }

 private:
  Owned<natsConnection> connection_;
  Owned<jsCtx> context_;
  Owned<natsSubscription> subscription_{nullptr, ::natsSubscription_Destroy};
};

}  // namespace
}  // namespace rocket::bench::log

int main(int argc, char** argv) {
  using namespace rocket::bench::log;
  std::size_t window = 4096;
  return run_program(
      {"bench_log_jetstream",
       "Measure a JetStream stream",
       "nats://127.0.0.1:4222",
       {{"window", "N", "Records in flight (default 4096)", rocketnet::count_into(window, 1)}},
       [&](const Run& run, Goal goal) {
         return std::make_unique<StreamProducer>(run, goal, window);
       },
       [](const Run& run, std::uint64_t at) { return std::make_unique<StreamConsumer>(run, at); }},
      argc, argv);
}
