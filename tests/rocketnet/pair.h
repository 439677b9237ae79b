#pragma once

#include <cstring>
#include <optional>
#include <string>
#include <vector>

#include "rocketnet/worker.h"
#include "support/files.h"
#include "support/results.h"
#include "support/transports.h"
#include "support/waiting.h"

namespace rocket::test {

using namespace rocketnet;
using namespace std::chrono_literals;

/// A connection, and a record of its events.
struct Peer final : ConnectionHandler {
  struct Notice {
    std::uint32_t imm;
    std::size_t bytes;
    bool operator==(const Notice&) const = default;
  };

  void take(Connection made) {
    connection = std::move(made);
    connection.set_handler(this);
  }
  Connection* operator->() { return &connection; }

  void on_message(Bytes message) override {
    messages.emplace_back(text_of(message));
    if (after_event) after_event();
  }
  void on_write(std::uint32_t imm, std::size_t bytes) override {
    notices.push_back({imm, bytes});
    if (after_event) after_event();
  }
  void on_completed(Ticket ticket) override { completions.push_back(ticket); }
  void on_stalled(bool stalled) override { stalls.push_back(stalled); }
  void on_closed(const Error& why) override {
    EXPECT_FALSE(closed) << "the end was reported twice";
    closed = why;
  }

  std::vector<std::string> messages;
  std::vector<Notice> notices;
  std::vector<Ticket> completions;
  std::vector<bool> stalls;
  std::optional<Error> closed;
  std::function<void()> after_event;
  Connection connection;
};

inline MutableBytes writable(std::string& text) { return std::as_writable_bytes(std::span(text)); }

inline std::string_view text_at(const Region& region, std::size_t offset, std::size_t bytes) {
  return text_of({region.data() + offset, bytes});
}

inline void fill(const Region& region, std::string_view text) {
  std::memcpy(region.data(), text.data(), text.size());
}

/// A client and a server with a worker each, both driven by the test's thread.
struct Pair {
  void listen(const std::string& address, const ListenOptions& options = {network_options()}) {
    listener = must(server_worker.listen(
        address, [this](Connection made) { accepted.push_back(std::move(made)); }, options));
  }

  Result<Connection> dial(const std::string& address,
                          const ConnectOptions& options = {network_options()}) {
    std::optional<Result<Connection>> made;
    client_worker.connect(address, options, [&](Result<Connection> it) { made = std::move(it); });
    await([&] { return made.has_value(); });
    return std::move(*made);
  }

  /// One more connection to `listener`.
  void join(Peer& near, Peer& far, const ConnectOptions& options = {network_options()}) {
    near.take(must(dial(listener.address(), options)));
    await([&] { return !accepted.empty(); });
    far.take(std::move(accepted.back()));
    accepted.pop_back();
  }

  void open(const std::string& address) {
    listen(address);
    join(client, server);
  }

  Workers both() { return {&client_worker, &server_worker}; }

  void await(const std::function<bool()>& condition) {
    if (!eventually(condition, both())) throw std::runtime_error("a condition never came true");
  }

  /// Posts, waiting for room if need be.
  Ticket post(Peer& from, const Op& op) {
    Result<Ticket> ticket;
    await([&] { return (ticket = from->post(op)) || ticket.error().code() != Errc::kWouldBlock; });
    return must(ticket);
  }

  Result<void> finish(Peer& from, Ticket ticket) {
    await([&] { return from->completed() >= ticket || from->error(); });
    if (from->completed() >= ticket) return {};
    return fail(*from->error());
  }

  Result<void> perform(Peer& from, const Op& op) { return finish(from, post(from, op)); }
  Result<void> perform(const Op& op) { return perform(client, op); }

  /// Gives the server a `region`, and exposes it.
  RemoteRegion lend(std::size_t bytes, Access access = Access::kAll, RegionOptions options = {}) {
    options.atomic_domain = server->atomic_domain();
    region = must(Region::create(bytes, options));
    return must(server->expose(region, access));
  }

  /// On a card without atomics, checks that they are refused and returns true.
  bool atomics_are_refused() {
    if (client->has_atomics()) return false;
    const RemoteRegion remote = lend(8);
    EXPECT_EQ(remote.access, Access::kRead | Access::kWrite);
    std::uint64_t previous = 0;
    EXPECT_ERROR(client->post(Op::fetch_add(remote.at(0), 1, previous)), Errc::kUnsupported);
    EXPECT_OK(perform(Op::fence()));
    return true;
  }

  Worker client_worker;
  Worker server_worker;
  Listener listener;
  std::vector<Connection> accepted;
  Peer client;
  Peer server;
  Region region;
};

class PairTest : public TransportTest, public Pair {};

class ConnectedTest : public PairTest {
 protected:
  void SetUp() override { open(fresh_address()); }
};

}  // namespace rocket::test
