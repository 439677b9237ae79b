// Prints what comes through splicing_broker until it ends: buffer_subscriber ADDRESS BUFFER.

#include <rocketbufs/rocketbufs.h>

#include <future>
#include <iostream>
#include <string>

using namespace rocketbufs;

int main(int argc, char** argv) try {
  if (argc != 3) throw std::invalid_argument("usage: buffer_subscriber ADDRESS BUFFER");
  std::promise<void> ended;

  rIn in(Connection(argv[1], Protocol::kTcp, "subscriber"));
  rocketnet::must(in.subscribe(static_cast<bid_t>(std::stoul(argv[2])), 4 * kMiB));
  in.set_data_arrived_cb([&](bid_t bid, buf_segment data) {
    std::cout << data.text() << std::endl;
    must(in.data_consumed(bid, data.size()));
  });
  in.set_peer_lost_cb([&](const Error&) { ended.set_value(); });
  ended.get_future().wait();
} catch (const std::exception& failure) {
  std::cerr << failure.what() << '\n';
  return 3;
}
