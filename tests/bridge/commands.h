#pragma once

#include "bridge/fixture.h"
#include "rocketbufs/command_fixture.h"

namespace rocket::test {

inline std::unique_ptr<Process> start_rbmq(Arguments words, const ProcessOptions& options = {}) {
  return std::make_unique<Process>(rbmq_command(std::move(words)), options);
}

inline std::unique_ptr<Process> start_sub(const std::string& address, const std::string& pattern,
                                          Arguments flags) {
  flags.insert(flags.begin(), {"sub", address, pattern});
  auto process = start_rbmq(std::move(flags));
  process->await_line("subscribed to ");
  return process;
}

/// Sends lines through the stored topic "t" with `pub` and `sub`, and calls `disturb` while some of
/// them are on their way.
inline void expect_a_stream_to_survive(const std::string& address,
                                       const std::function<void()>& disturb) {
  constexpr std::size_t kLines = 30000;
  std::string input;
  for (const std::string& line : numbered("line ", kLines)) input += line + "\n";
  const std::size_t third = input.size() / 3;
  const auto sub = start_sub(address, "t", {"--count", std::to_string(kLines)});
  const auto pub = start_rbmq({"pub", address, "t"});
  pub->write_input(input.substr(0, third));
  sub->await_line("line 100");
  pub->write_input(input.substr(third, third));
  disturb();
  pub->write_input(input.substr(2 * third));
  pub->close_input();
  EXPECT_EQ(pub->wait(), 0) << pub->errors();
  EXPECT_EQ(sub->wait(), 0) << sub->errors();
  EXPECT_TRUE(sub->output() == input);
}

}  // namespace rocket::test
