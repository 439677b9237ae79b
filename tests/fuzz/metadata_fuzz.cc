// The changes to a cluster's metadata. Whatever is accepted must survive a snapshot, and the
// balancer must make only changes that can be applied.

#include "base/check.h"
#include "rbmq/replication/balancer.h"
#include "rocketnet/log.h"

extern "C" int LLVMFuzzerTestOneInput(const std::uint8_t* data, std::size_t size) {
  using namespace rbmq::internal::replication;
  rocketnet::set_log_level(rocketnet::LogLevel::kOff);
  ClusterState state;
  Touched touched;
  ROCKET_CHECK(state
                   .apply("rbmq-metadata 1 change 1 0\ncluster c 1\n"
                          "broker 1 1 1 0 a - 0\nbroker 2 2 2 0 b - 0\nbroker 3 3 3 1 c - 0\n"
                          "broker 4 4 4 0 d - 0\ntopic a t 0 0 retention.ms 5\n"
                          "p 0 0 1 1,2,3 1,2 - -1\np 1 0 2 2,4,1 2,4,1 1 -1\n",
                          touched)
                   .has_value());
  const std::string text(reinterpret_cast<const char*>(data), size);
  const char* const start = text.starts_with("rbmq") ? "" : "rbmq-metadata 1 change 2 0\nin a\n";
  if (!state.apply(start + text, touched) || state.sequence() == UINT64_MAX) return 0;

  ClusterState copy;
  ROCKET_CHECK(copy.apply(state.snapshot(), touched).has_value());
  ROCKET_CHECK(copy.snapshot() == state.snapshot());

  for (const auto& [id, broker] : state.metadata().brokers) state.edit_broker(id).alive = id != 3;
  Draft draft(state, 0);
  draft_balance(draft);
  ROCKET_CHECK(state.apply(draft.text(), touched).has_value());
  return 0;
}
