#include "session.h"

namespace rocket::bench {
namespace {

using rocketnet::Op;
using rocketnet::Ticket;

class Client final : Session {
 public:
  explicit Client(const SessionOptions& options) : Session(options) {}

  Figures run(std::string_view test) {
    open(must(worker_.connect(options_.address,
                              {.network = options_.network, .tag = std::string(test)})));
    Figures figures;
    if (test == kSendPing) figures = send_ping();
    if (test == kSendStream) send_stream();
    if (test == kImmStream) imm_stream();
    if (test == kWritePing) figures = write_ping();
    if (test == kWriteStream) figures = write_stream();
    if (test == kReadPing) figures = read_ping();
    while (!server_done_) turn();
    return figures;
  }

 private:
  void on_data(Bytes message) override {
    if (message.size() > 1) return sink_.take(message);
    if (message.empty()) server_done_ = true;
    slots_freed_ += message.size();
  }

  Figures send_ping() {
    const auto send = [this] {
      post(Op::send(source_.next()));
      connection_.flush();
    };
    return time_round_trips(source_, sink_, send, [this] { turn(); });
  }

  void send_stream() {
    while (!source_.done()) post(Op::send(source_.next()));
  }

  void imm_stream() {
    std::vector<Ticket> readers(options_.depth);  // The last write from each outbox.
    while (!source_.done()) {
      while (source_.made() - slots_freed_ == options_.depth) turn();
      // The first that is free, and so the likeliest to be in the cache.
      std::size_t from = 0;
      while (from + 1 < readers.size() && readers[from] > connection_.completed()) ++from;
      await(readers[from]);
      const auto slot = static_cast<std::uint32_t>(source_.made() % options_.depth);
      source_.restamp(outbox(from));
      readers[from] = post(Op::write_with_imm(outbox(from), peer_inbox(slot), slot).unconfirmed());
      connection_.flush();
    }
  }

  /// An outbox is free again once the echo has come.
  Figures write_ping() {
    const auto send = [this] {
      source_.restamp(outbox(0));
      post(Op::write(outbox(0), peer_inbox(0)).unconfirmed());
      connection_.flush();
    };
    return time_round_trips(source_, sink_, send, [this] { await_write(); });
  }

  /// As UCX and perftest do: the same bytes to the same place, with nobody told. The server checks
  /// that place at the end.
  Figures write_stream() {
    source_.restamp(outbox(0));
    const Op write = Op::write(outbox(0), peer_inbox(0));
    Pacer pacer(options_.stream.timing);
    while (pacer.step() != Phase::kOver) {
      const Ticket ticket = post(write);
      if (ticket >= options_.depth) await(ticket + 1 - options_.depth);
    }
    post(Op::send({}));
    return {{"messages_per_s", pacer.rate()},
            {"bytes_per_s", pacer.rate() * static_cast<double>(write.bytes)}};
  }

  Figures read_ping() {
    const MutableBytes slot = inbox(0);
    const Op read = Op::read(slot, peer_inbox(0));
    Pacer pacer(options_.stream.timing);
    Latencies latencies;
    for (Phase phase{}; (phase = pacer.step()) != Phase::kOver;) {
      std::ranges::fill(slot, std::byte{0xff});
      const auto start = Clock::now();
      await(post(read));
      if (phase == Phase::kMeasured) latencies.record(Clock::now() - start);
      if (!sink_.intact(slot) || Pattern::number_in(Pattern::load(slot.data())) != 0) {
        give_up("a READ returned the wrong bytes");
      }
    }
    post(Op::send({}));
    return latencies.figures();
  }

  std::uint64_t slots_freed_ = 0;
  bool server_done_ = false;
};

}  // namespace

Figures run_client(std::string_view test, const SessionOptions& options) {
  return Client(options).run(test);
}

}  // namespace rocket::bench
