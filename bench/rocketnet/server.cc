#include "session.h"

namespace rocket::bench {
namespace {

using rocketnet::Op;

class Server final : Session {
 public:
  explicit Server(const SessionOptions& options) : Session(options) {}

  void run() {
    rocketnet::Connection caller;
    const auto listener = must(worker_.listen(
        options_.address, [&](rocketnet::Connection accepted) { caller = std::move(accepted); },
        {.network = options_.network}));
    announce_ready(listener.address());
    must(worker_.poll_until([&] { return bool{caller}; }, kTimeout));
    const std::string test = caller.tag();
    echoes_ = test == kSendPing;
    if (test == kReadPing) source_.fill(inbox(0));
    open(std::move(caller));

    while (!sink_.done() && !client_done_) {
      if (test == kWritePing) {
        echo_write();
      } else {
        turn();
      }
    }
    if (test == kWriteStream) sink_.take(inbox(0));
    if (test == kSendStream || test == kImmStream) report(sink_.figures());
    post(Op::send({}));
    must(worker_.poll_until([this] { return connection_.error().has_value(); }, kTimeout));
  }

 private:
  void on_data(Bytes message) override {
    if (echoes_) {
      must(connection_.post(Op::send(message)));
      connection_.flush();
    }
    if (message.empty()) {
      client_done_ = true;
    } else {
      sink_.take(message);
    }
  }

  /// Checks the slot, and gives it back with a message of one byte.
  void on_write(std::uint32_t slot, std::size_t bytes) override {
    if (slot >= options_.depth || bytes != options_.stream.size) give_up("a write went astray");
    sink_.take(inbox(slot));
    must(connection_.post(Op::send(rocketnet::bytes_of("+"))));
    connection_.flush();
  }

  void echo_write() {
    await_write();
    post(Op::write(inbox(0), peer_inbox(0)).unconfirmed());
    connection_.flush();
  }

  bool echoes_ = false;
  bool client_done_ = false;
};

}  // namespace

void serve(const SessionOptions& options) { Server(options).run(); }

}  // namespace rocket::bench
