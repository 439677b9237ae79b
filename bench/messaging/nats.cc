// Core NATS, through its makers' C client.

#include "common/nats.h"

#include "common/secret.h"
#include "messaging/windowed.h"

namespace {

using namespace rocket::bench;
using namespace rocket::bench::nats;

Owned<natsConnection> connect(const std::string& address, bool urgent) {
  const auto options = make(::natsOptions_Destroy, ::natsOptions_Create);
  check(::natsOptions_SetURL(options.get(), address.c_str()));
  if (const std::string password = run_password(); !password.empty()) {
    check(::natsOptions_SetToken(options.get(), password.c_str()));
  }
  check(::natsOptions_SetAllowReconnect(options.get(), false));
  check(::natsOptions_SetIOBufSize(options.get(), kBufferBytes));
  check(::natsOptions_SetSendAsap(options.get(), urgent));
  return make(::natsConnection_Destroy, ::natsConnection_Connect, options.get());
}

class Client {
 public:
  Client(const Run& run, const std::string& topic, bool urgent)
      : connection_(connect(run.address, urgent)),
        subscription_(make(::natsSubscription_Destroy, ::natsConnection_SubscribeSync,
                           connection_.get(), topic.c_str())) {
    check(::natsSubscription_SetPendingLimits(subscription_.get(), -1, -1));
    finish();
  }

  void prepare(const std::string& /*topic*/) {}

  void publish(const std::string& topic, Bytes message) {
    check(::natsConnection_Publish(connection_.get(), topic.c_str(), message.data(),
                                   static_cast<int>(message.size())));
  }

  /// The library's own thread does that.
  void push() {}

  void finish() { check(::natsConnection_FlushTimeout(connection_.get(), kTimeoutMs)); }

  template <class Take>
  void receive(Take take) {
    const auto message =
        make(::natsMsg_Destroy, ::natsSubscription_NextMsg, subscription_.get(), kTimeoutMs);
    take(data_of(*message));
  }

 private:
  Owned<natsConnection> connection_;
  Owned<natsSubscription> subscription_;
};

}  // namespace

int main(int argc, char** argv) {
  return run_program(
      windowed_system<Client>("bench_nats", "Measure a nats-server", "tcp://127.0.0.1:4222"), argc,
      argv);
}
