// Rings, with both ends on one thread: the instructions' cost, without that of sharing cache lines.

#include <fmt/core.h>
#include <unistd.h>

#include <memory>
#include <optional>

#include "micro/micro.h"
#include "rocketbufs/rocketbufs.h"
#include "transport/shm/pipe.h"

namespace rocket::bench {
namespace {

void shm_pipe(benchmark::State& state) {
  using namespace rocketnet::internal;
  const auto memory = std::make_unique<PipeMemory>();
  PipeWriter writer(*memory);
  PipeReader reader(*memory);
  const auto message = random_bytes(state.range(0));
  std::vector<std::byte> scratch(kPipeBytes);
  for ([[maybe_unused]] const auto step : state) {
    writer.write(message);
    std::size_t arrived = 0;
    while (reader.ready()) arrived += must(reader.read(scratch)).size();
    expect(arrived == message.size() && !reader.release(), "the message, and no sleeper");
  }
  count_work(state);
}
BENCHMARK(shm_pipe)->Arg(32)->Arg(4096);

/// Borrowing, delivering and consuming, in bursts, over shm://.
void buffer_ring(benchmark::State& state) {
  using namespace rocketbufs;
  constexpr bid_t kBuffer = 1;
  constexpr std::int64_t kBurst = 64;
  const auto size = static_cast<std::size_t>(state.range(0));
  const Runtime runtime({.threads = 0});
  std::optional<rIn> in;
  std::size_t waiting = 0;
  Listener listener(fmt::format("shm://bench-micro-{}", ::getpid()), runtime);
  listener.set_conn_cb([&](Connection& connection) {
    in.emplace(connection);
    in->set_data_arrived_cb([&](bid_t, const buf_segment& segment) {
      waiting -= segment.size();
      must(in->data_consumed(segment, segment.size()));
    });
    must(in->subscribe(kBuffer, rocketnet::kMiB));
  });
  rOut out(runtime);
  must(out.create_buffer(kBuffer, rocketnet::kMiB));
  must(out.add_conn(Connection(listener.address(), runtime)));
  must(runtime.wait_until([&] { return out.subscriber_count(kBuffer) > 0; }, kTimeout));
  for ([[maybe_unused]] const auto step : state) {
    waiting = kBurst * size;
    for (std::int64_t i = 0; i < kBurst; ++i) {
      must(out.deliver(out.get_output_segment(kBuffer, size), size));
    }
    while (waiting > 0) expect(runtime.poll(kTimeout) > 0, "every delivery");
  }
  count_work(state, kBurst);
}
BENCHMARK(buffer_ring)->Arg(32)->Arg(4096);

}  // namespace
}  // namespace rocket::bench
