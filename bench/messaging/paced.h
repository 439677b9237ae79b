#pragma once

#include <atomic>
#include <future>
#include <vector>

#include "common/metronome.h"
#include "messaging/program.h"

// Sending at a fixed rate, whether or not the other end keeps up. `Client` is as windowed.h has it,
// and `more` is whatever else it is made from.

namespace rocket::bench {

template <class Client, class BeforeEach, class... More>
void send_at_rate(const Run& run, const std::string& topic, Source& source, BeforeEach before,
                  const More&... more) {
  Client client(run, run.topic("unused"), true, more...);
  client.prepare(topic);
  Metronome metronome(static_cast<double>(run.rate), Metronome::Gaps::kEven);
  while (!source.done()) {
    metronome.await_step();
    const Bytes message = source.next();
    before();
    client.publish(topic, message);
  }
  client.finish();
}

template <class Client, class... More>
void publish_at_rate(const Run& run, Source& source, const More&... more) {
  send_at_rate<Client>(
      run, run.topic(kStreamTopic), source, [] {}, more...);
}

/// One thread sends and another receives, so that a late echo delays no ping.
template <class Client, class... More>
Figures ping_at_rate(const Run& run, Source& source, Sink& sink, const More&... more) {
  constexpr std::size_t kMaxAway = 1 << 20;
  std::vector<std::atomic<Clock::time_point>> sent(kMaxAway);
  std::atomic<std::uint64_t> echoed = 0;
  Client client(run, run.topic(kPongTopic), true, more...);
  auto sender = std::async(std::launch::async, [&] {
    send_at_rate<Client>(
        run, run.topic(kPingTopic), source,
        [&] {
          if (source.made() - echoed > kMaxAway) give_up("the echoes are far behind; lower --rate");
          sent[(source.made() - 1) % kMaxAway] = Clock::now();
        },
        more...);
  });
  Latencies latencies;
  while (!sink.done()) {
    client.receive([&](Bytes message) {
      const auto now = Clock::now();
      sink.take(message);
      if (Pattern::phase_in(Pattern::load(message.data())) == Phase::kMeasured) {
        latencies.record(now - sent[echoed % kMaxAway].load());
      }
      ++echoed;
    });
  }
  sender.get();
  Figures figures = latencies.figures();
  figures.emplace_back("p90_us", latencies.quantile_us(0.9));
  for (const auto& figure : sink.figures()) figures.push_back(figure);
  return figures;
}

}  // namespace rocket::bench
