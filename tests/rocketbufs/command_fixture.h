#pragma once

#include "rocketbufs/fixture.h"
#include "support/process.h"

namespace rocket::test {

inline Arguments rbmq_command(Arguments words) {
  words.insert(words.begin(), command("rbmq"));
  for (auto& flag : network_flags()) words.push_back(std::move(flag));
  return words;
}

/// A broker that listens on the transport under test, and on TCP as well.
class BrokerProcess : public TransportTest {
 protected:
  std::unique_ptr<Process> sub(const std::string& topic, Arguments flags = {},
                               const ProcessOptions& options = {}) {
    flags.insert(flags.begin(), {"sub", address, topic});
    auto process = std::make_unique<Process>(rbmq_command(flags), options);
    process->await_line("subscribed to ");
    return process;
  }

  Process broker{rbmq_command({"broker", "--listen", lasting_address(), "--listen",
                               "tcp://127.0.0.1:0", "--stall-timeout", "0"})};
  const std::string address = broker.await_line("listening on ");
  const std::string tcp_address = broker.await_line("listening on ", {}, 2);
};

}  // namespace rocket::test
