// Feeds frames to the listening end of a TCP link: the handshake, then every kind of operation and
// answer. It must not crash, let in a caller without the secret, or write to a read-only region.

#include <sys/socket.h>

#include <algorithm>
#include <array>

#include "base/check.h"
#include "transport/tcp/tcp_link.h"

namespace {

using namespace rocketnet;
using namespace rocketnet::internal;

/// Chance alone almost never finds a valid key with an offset near its region.
void append_plausible(ByteQueue& out, std::uint8_t kind, Bytes body) {
  const auto [slot, page_part, step, bytes] =
      take<std::array<std::uint8_t, 4>>(body).value_or(std::array<std::uint8_t, 4>{});
  const auto key = static_cast<std::uint32_t>(kMaxExposedRegions + slot % 3);
  const std::uint64_t offset = (page_part % 17U) * 256U + step;
  const auto type = static_cast<FrameType>(static_cast<int>(FrameType::kWrite) + kind % 4);
  if (type == FrameType::kWrite || type == FrameType::kRead) {
    append_frame(out, type, encode(TransferBody{offset, bytes, key, 0}), body, kind / 4 % 8);
  } else {
    append_frame(out, type, encode(AtomicBody{offset, bytes, 1, key, 0}));
  }
}

/// Builds well-formed headers around the input's bytes, since `frame_fuzz` covers the others.
ByteQueue script(Bytes input, bool greet) {
  ByteQueue out;
  if (greet) {
    append_frame(out, FrameType::kControl, encode(Control::kHello),
                 encode(HelloBody{kWireVersion, 0, {}}));
    append_frame(out, FrameType::kControl, encode(Control::kProof), encode(Nonce{}));
    append_frame(out, FrameType::kControl, encode(Control::kReady));
  }
  while (const auto head = take<std::array<std::uint8_t, 2>>(input)) {
    const auto [kind, length] = *head;
    const Bytes body = input.first(std::min<std::size_t>(length, input.size()));
    input = input.subspan(body.size());
    if (kind == 0) {
      out.append(body);  // The payload that follows a large write's frame.
    } else if (kind >= 128) {
      append_plausible(out, kind, body);
    } else {
      append_frame(out, static_cast<FrameType>(kind % 16), body, {}, kind / 16);
    }
  }
  return out;
}

struct Target final : ConnectionHandler {
  void open(Connection made) {
    static const Region open_to_all = must(Region::create(1));
    connection = std::move(made);
    connection.set_handler(this);
    const RemoteRegion remote = must(connection.expose(open_to_all, Access::kAll));
    must(connection.expose(read_only(), Access::kRead));
    must(connection.post(std::array{Op::read(into, remote.at(0)), Op::fence(),
                                    Op::fetch_add(remote.at(0), 1, previous)}));
  }

  static const Region& read_only() {
    static const Region region = must(Region::create(1));
    return region;
  }

  std::vector<std::byte> into = std::vector<std::byte>(5);
  std::uint64_t previous = 0;
  Connection connection;
};

}  // namespace

extern "C" int LLVMFuzzerTestOneInput(const std::uint8_t* data, std::size_t size) {
  static const auto reactor = std::make_shared<Reactor>(WorkerOptions{});
  Bytes input = std::as_bytes(std::span(data, size));
  const int choice = take<std::uint8_t>(input).value_or(0) % 4;
  const bool secret = choice == 0;

  std::array<int, 2> ends{};
  ROCKET_CHECK(::socketpair(AF_UNIX, SOCK_STREAM | SOCK_NONBLOCK, 0, ends.data()) == 0);
  const Fd caller(ends[0]);
  const ByteQueue stream = script(input, choice >= 2);
  ::send(caller.get(), stream.bytes().data(), stream.size(), 0);
  ::shutdown(caller.get(), SHUT_WR);

  Target target;
  const NetworkOptions network{.secret = secret ? "open-sesame-0123" : ""};
  const auto link =
      std::make_shared<TcpLink>(LinkSetup{reactor, network, must(Secret::of(network))}, "fuzzer",
                                Fd(ends[1]), nullptr, false);
  link->begin(Role::kListener, {}, [&](Result<Connection> made) {
    ROCKET_CHECK(!made || !secret);
    if (made) target.open(std::move(*made));
  });
  while (!link->finished()) reactor->poll({});
  static const std::vector<std::byte> zeros(Target::read_only().size());
  ROCKET_CHECK(std::memcmp(Target::read_only().data(), zeros.data(), zeros.size()) == 0);
  return 0;
}
