// Sends each line of standard input through splicing_broker: buffer_publisher ADDRESS BUFFER.

#include <rocketbufs/rocketbufs.h>

#include <cstring>
#include <iostream>
#include <string>

using namespace rocketbufs;
using rocketnet::must;

rOut out;  // When it is destroyed, it waits a moment for what is not yet sent.

int main(int argc, char** argv) try {
  if (argc != 3) throw std::invalid_argument("usage: buffer_publisher ADDRESS BUFFER");
  const auto bid = static_cast<bid_t>(std::stoul(argv[2]));

  const Connection broker(argv[1], Protocol::kTcp, "publisher");
  must(out.add_conn(broker));
  must(out.create_buffer(bid, 4 * kMiB));
  must(out.send_control_msg(std::to_string(bid)));

  for (std::string line; std::getline(std::cin, line);) {
    const buf_segment segment = out.get_output_segment(bid, line.size(), BLOCK);
    if (segment) std::memcpy(segment.data(), line.data(), line.size());
    must(out.deliver(segment, line.size(), NO_CTX));
  }
} catch (const std::exception& failure) {
  std::cerr << failure.what() << '\n';
  return 3;
}
