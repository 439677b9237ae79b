// A broker of your own: splicing_broker ADDRESS. It runs until it is interrupted.
// A publisher names each of its buffers in a control message, and the broker splices that buffer
// to whoever subscribes to the same number.

#include <rocketbufs/rocketbufs.h>

#include <csignal>
#include <iostream>
#include <map>
#include <string>

using namespace rocketbufs;
using rocketnet::must;

volatile std::sig_atomic_t interrupted = 0;

int main(int argc, char** argv) try {
  std::signal(SIGINT, [](int) { interrupted = 1; });
  const Runtime runtime({.threads = 0});  // Callbacks run in `poll`, below, so they need no locks.
  rOut subscribers(runtime);
  std::map<std::uint64_t, rIn> publishers;

  Listener listener(argc > 1 ? argv[1] : "shm://example", runtime);
  listener.set_conn_cb([&](Connection& caller) {
    if (caller.tag() == "subscriber") return must(subscribers.add_conn(caller));

    rIn& in = publishers.emplace(caller.id(), caller).first->second;
    in.set_control_msg_cb([&](control_msg message) {
      // Whatever is thrown here closes this publisher's connection, and no other.
      const auto bid = static_cast<bid_t>(std::stoul(std::string(message.text())));
      must(in.subscribe(bid, 4 * kMiB));
      must(subscribers.splice(in, bid));
    });
    in.set_peer_lost_cb([&, id = caller.id()](const Error&) { publishers.erase(id); });
  });

  std::cout << "listening on " << listener.address() << std::endl;
  while (interrupted == 0) runtime.poll(std::chrono::milliseconds(100));

  const rOut::Counters sent = subscribers.counters();
  std::cout << sent.bytes_sent << " bytes sent, " << sent.bytes_spliced << " spliced, "
            << sent.bytes_buffered << " copied\n";
} catch (const std::exception& failure) {
  std::cerr << failure.what() << '\n';
  return 3;
}
