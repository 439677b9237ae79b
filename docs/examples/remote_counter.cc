// A server lends a word of its memory, and a client counts in it. Both are in this one program:
//
//     remote_counter shm://counter
//     remote_counter tcp://127.0.0.1:0

#include <cstring>
#include <iostream>
#include <optional>
#include <thread>

#include "rocketnet/worker.h"

using namespace rocketnet;
using namespace std::chrono_literals;

namespace {

struct KeyReader : ConnectionHandler {
  void on_message(Bytes message) override {
    if (message.size() != sizeof(RemoteRegion)) throw std::runtime_error("that was not a key");
    std::memcpy(static_cast<void*>(&remote.emplace()), message.data(), message.size());
  }
  std::optional<RemoteRegion> remote;
};

void count(const std::string& address) {
  Worker worker;
  KeyReader reader;
  std::uint64_t previous = 0;  // Declared first: a connection owns posted memory until it ends.
  Connection server = must(worker.connect(address));
  server.set_handler(&reader);
  must(worker.poll_until([&] { return reader.remote.has_value(); }, 30s));
  for (int i = 0; i < 3; ++i) {
    const Ticket ticket = must(server.post(Op::fetch_add(reader.remote->at(0), 10, previous)));
    must(server.wait(ticket, 30s));
    std::cout << "the word was " << previous << '\n';
  }
}

}  // namespace

int main(int argc, char** argv) try {
  Worker worker;
  Connection client;
  const auto lend = [&](Connection accepted) {
    client = std::move(accepted);
    const Region region = must(Region::create(8, {.atomic_domain = client.atomic_domain()}));
    const RemoteRegion remote = must(client.expose(region, Access::kAtomic));
    must(client.post(Op::send(std::as_bytes(std::span(&remote, 1)))));
  };
  const Listener listener = must(worker.listen(argc > 1 ? argv[1] : "shm://counter", lend));
  const std::jthread server([&](const std::stop_token& stop) {
    while (!stop.stop_requested()) worker.poll(50ms);
  });
  count(listener.address());
} catch (const Exception& failure) {
  std::cerr << failure.what() << '\n';
  return 3;
}
