// Plays three native clients of stored topics, sensible or not, while their partitions commit and
// change their terms. The service must not crash, and must hold nothing once they have gone.

#include <unistd.h>

#include <array>

#include "base/check.h"
#include "native/figures.h"
#include "native/memory_node.h"
#include "rbmq/native/protocol.h"
#include "rbmq/native/record_queue.h"
#include "rbmq/native/service.h"
#include "rbmq/records/batch_builder.h"
#include "rocketnet/log.h"

namespace {

using namespace rbmq;
using namespace rbmq::internal;
using namespace rbmq::internal::native;
using rocketnet::bytes_of;
using rocketnet::must;

struct FuzzClient final : MessageLink::Handler {
  void on_message(std::uint16_t type, Bytes head, Bytes payload) override {
    const Head fields = rocketnet::internal::take<Head>(head).value();
    if (type == static_cast<std::uint16_t>(Message::kLayout)) ROCKET_CHECK(decode_layout(payload));
    if (type != static_cast<std::uint16_t>(Message::kRecords)) return;
    ROCKET_CHECK(check_batches(payload, fields.offset).value().offset <= fields.value);
    uncredited += static_cast<std::int64_t>(cost_of_records(payload.size()));
  }
  void on_closed(const Error& /*why*/) override { link.reset(); }

  /// Chance alone almost never finds a message that the service would act on.
  void say_something_plausible(std::uint8_t kind, std::uint8_t a, std::uint8_t b) {
    Head head{a % 3U, a / 4 % 2U, b % 16};
    if (kind % 4 == 0) {
      const std::string value(b < 240 ? b : (b - 239) * 40 * kKiB, 'v');
      const std::array records{Record{.value = bytes_of(value)}};
      const std::string batch = make_batch(records, b, {kind / 4 % 4 - 1, 0, a / 8 % 8});
      return send_message(*link, Message::kProduce, head, bytes_of(batch));
    }
    if (kind % 4 == 1) {
      const Subscription subscription{static_cast<StartPosition::Kind>(kind / 4 % 4),
                                      static_cast<std::uint8_t>(kind / 16 % 2), b,
                                      kind / 32 % 4 - 1, a % 16};
      return send_message(*link, Message::kSubscribe, head,
                          rocketnet::internal::encode(subscription));
    }
    if (kind % 4 == 2)
      return send_message(*link, Message::kCredit, {.value = std::exchange(uncredited, 0)});
    head.value = b / 16;
    send_message(*link, kind / 4 % 2 == 0 ? Message::kWait : Message::kUnsubscribe, head);
  }

  std::unique_ptr<MessageLink> link;
  std::int64_t uncredited = 0;
};

void disturb(MemoryNode& node, std::uint8_t kind, std::uint8_t a) {
  if (kind % 8 <= 1) node.commit();
  if (kind % 8 == 2) node.change_terms(a % 2 == 0);
  if (kind % 8 == 3) node.set_room(a % 2 == 0);
  if (kind % 8 == 4) node.is_cold = a % 2 == 0;
  if (kind % 8 == 5) node.commits = a % 2 == 0;
  if (kind % 8 == 6) node.logs[a % 2].start = node.logs[a % 2].committed;
  if (kind == 7) node.edit_metadata().topics.erase("t");
  if (kind == 15) node.damaged_from = a;
}

}  // namespace

extern "C" int LLVMFuzzerTestOneInput(const std::uint8_t* data, std::size_t size) {
  rocketnet::set_log_level(rocketnet::LogLevel::kOff);
  Bytes input = std::as_bytes(std::span(data, std::min<std::size_t>(size, 1024)));
  // What a client makes of a broker's bytes.
  (void)decode_layout(input);
  (void)check_batches(input, 0);

  Worker worker;
  MemoryNode node(worker, 64);  // So many partitions have small rings, which are quick to overrun.
  const auto service = make_service(worker, node);
  const rocketnet::Listener listener =
      must(worker.listen("shm://native-fuzz-" + std::to_string(::getpid()),
                         [&](rocketnet::Connection made) { service->accept(std::move(made)); }));
  std::array<FuzzClient, 3> clients;
  while (const auto step = rocketnet::internal::take<std::array<std::uint8_t, 4>>(input)) {
    const auto [choice, kind, a, b] = *step;
    FuzzClient& client = clients.at(choice % clients.size());
    if (!client.link) {
      const Pending dialing = MessageLink::dial(worker, listener.address(), {}, {kMaxBatchBytes},
                                                [&client](MessageLink::Dialed link) {
                                                  client.link = must(std::move(link));
                                                  client.link->set_handler(client);
                                                });
      while (!client.link) worker.poll();
      client.uncredited = 0;
      send_message(*client.link, Message::kOpen, {}, bytes_of(a == UINT8_MAX ? "u" : "t"));
    }
    if (choice >= 250) {
      client.link.reset();
    } else if (choice >= 235) {
      const Bytes body = input.first(std::min<std::size_t>(b, input.size()));
      input = input.subspan(body.size());
      const std::size_t head_bytes = std::min(sizeof(Head), body.size());
      client.link->send(kind % 32, body.first(head_bytes), body.subspan(head_bytes));
    } else if (choice >= 180) {
      disturb(node, kind, a);
    } else {
      client.say_something_plausible(kind, a, b);
    }
    for (int turns = choice / 4 % 4; turns > 0; --turns) worker.poll();
  }

  for (FuzzClient& client : clients) client.link.reset();
  const auto holds_nothing = [&] {
    rocketnet::Metrics metrics;
    service->add_metrics(metrics);
    std::uint64_t held = 0;
    for (const char* name :
         {"producers", "consumers", "ring_readers", "ring_bytes", "unsent_bytes"})
      held += rocket::test::native_figure(metrics, name);
    return held == 0 && service->drain();
  };
  ROCKET_CHECK(worker.poll_until(holds_nothing, std::chrono::seconds(20)));
  return 0;
}
