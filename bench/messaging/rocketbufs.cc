// RocketBufs with no broker: one rOut to one rIn. The window is the size of each ring.

#include "rocketbufs/rocketbufs.h"

#include "messaging/suite.h"

namespace {

using namespace rocket::bench;
using namespace rocketbufs;
using rocketnet::must;

constexpr bid_t kBuffer = 1;

std::size_t ring_bytes(const Run& run) { return run.window_messages() * run.stream.size; }

struct Ends {
  Options options;
  bool overwrite = false;

  void publish(const Run& run, Source& source) const {
    std::optional<Error> lost;
    const Runtime runtime(options);
    rOut out(runtime);
    out.set_peer_lost_cb([&](Connection&, const Error& why) { lost = why; });
    must(out.create_buffer(kBuffer, ring_bytes(run), {.overwrite = overwrite}));
    must(out.add_conn(Connection(run.address, runtime)));
    poll_until(runtime, lost, [&] { return out.subscriber_count(kBuffer) > 0; });

    const auto send = [&] {
      const buf_segment segment = out.get_output_segment(kBuffer, run.stream.size);
      if (!segment) throw rocketnet::Exception(segment.error());
      source.fill(segment.bytes());
      must(out.deliver(segment, segment.size()));
    };
    // Left to run free, it would mostly overwrite its own ring, and flatter flow control. So it
    // keeps pace with its transport, though not with the subscriber.
    const std::size_t lead = std::clamp<std::size_t>(run.window_messages() / 4, 1, 4096);
    const auto keeps_pace = [&] { return source.made() - out.counters().deliveries <= lead; };
    while (!source.done()) {
      for (std::size_t i = 0; i < lead && !source.done(); ++i) send();
      if (overwrite && !source.done()) poll_until(runtime, lost, keeps_pace);
    }

    // The subscriber hangs up once it has a last message, which overwrite mode may skip.
    const auto hung_up = [&] { return lost.has_value(); };
    const auto deadline = Clock::now() + kTimeout;
    while (!runtime.wait_until(hung_up, std::chrono::milliseconds(20))) {
      if (Clock::now() > deadline) give_up("the subscriber did not finish");
      if (overwrite) send();
    }
  }

  void subscribe(const Run& run, Sink& sink) const {
    std::optional<Error> lost;
    const Runtime runtime(options);
    std::optional<rIn> in;
    const auto take = [&](bid_t, const buf_segment& segment) {
      sink.take(segment.bytes());
      must(in->data_consumed(segment, segment.size()));
    };
    const auto take_if_intact = [&](bid_t, const buf_segment& segment) {
      const bool right = sink.intact(segment.bytes());
      const Pattern::Stamp stamp = right ? Pattern::load(segment.data()) : 0;
      if (sink.done() || !in->is_intact(segment)) return;
      if (!right) give_up("a message that was not overwritten has the wrong bytes");
      sink.count(stamp);
    };
    Listener listener(run.address, runtime);
    listener.set_conn_cb([&](Connection& connection) {
      if (in) return;
      in.emplace(connection);
      if (overwrite) {
        in->set_data_arrived_cb(take_if_intact);
      } else {
        in->set_data_arrived_cb(take);
      }
      in->set_peer_lost_cb([&](const Error& why) { lost = why; });
      must(in->subscribe(kBuffer, ring_bytes(run)));
    });
    announce_ready(listener.address());
    poll_until(runtime, lost, [&] { return sink.done(); });
  }
};

}  // namespace

int main(int argc, char** argv) {
  Ends ends;
  System system{.program = "bench_rocketbufs",
                .summary = "Measure RocketBufs with no broker; the subscriber listens",
                .example_address = "tcp://127.0.0.1:7400",
                .settings = {{"overwrite", "", "Turn flow control off; give it at both ends",
                              rocketnet::into(ends.overwrite, rocketnet::parse_switch)}},
                .publish = std::bind_front(&Ends::publish, &ends),
                .subscribe = std::bind_front(&Ends::subscribe, &ends)};
  add_runtime_settings(system.settings, ends.options);
  return run_program(system, argc, argv);
}
