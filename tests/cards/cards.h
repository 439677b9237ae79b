#pragma once

// Controls librocket_cards.so, in this process or in another. See docs/rdma-interposer.md.
// Everything here may be called from any thread, and needs no library to be linked.

#include <dlfcn.h>
#include <sys/socket.h>
#include <sys/un.h>
#include <unistd.h>

#include <array>
#include <cstdint>
#include <cstring>
#include <functional>
#include <stdexcept>
#include <string>
#include <string_view>
#include <utility>

namespace rocket::cards {

struct Registration {
  std::uint64_t bytes;
  std::uint64_t iova;
  std::uint64_t access;  ///< The `IBV_ACCESS_*` flags.
  std::uint64_t key;     ///< The remote one.
};

struct DeviceTraffic {
  std::array<char, 64> name;
  std::uint64_t read_bytes;
  std::uint64_t write_bytes;
};

/// The signed members are present amounts. For a thread they are what it added less what it
/// removed, which may be negative.
struct Counters {
  std::uint64_t registrations;  ///< Those that succeeded.
  std::uint64_t relaxed_registrations;
  std::uint64_t deregistrations;
  std::int64_t registered_bytes;
  std::array<Registration, 8> recent_registrations;  ///< The newest comes first.

  std::uint64_t qp_creates;
  std::uint64_t qp_modifies;
  std::uint64_t qp_destroys;
  /// Creating, resizing or destroying a protection domain, completion queue or shared receive
  /// queue.
  std::uint64_t other_slow_calls;

  std::uint64_t polls;
  std::uint64_t doorbells;                 ///< Calls of `ibv_post_send`.
  std::array<std::uint64_t, 16> requests;  ///< By `ibv_wr_opcode`.
  std::uint64_t inline_requests;
  /// Polls that returned the completion of a queue pair's last outstanding request.
  std::uint64_t send_queue_drains;
  std::int64_t receive_bytes;  ///< Of buffers that are posted and not yet polled.
  std::uint64_t vectors;       ///< Bit N is set once a completion queue has asked for vector N.

  std::uint64_t notifies;  ///< Calls of `rdma_notify`.
  std::uint64_t ece_queries;
  std::uint64_t ece_sets;
  std::uint64_t local_ece_sets;
  std::uint64_t remote_ece_gets;
  std::uint64_t traffic_class;  ///< As `ibv_query_qp` gave it after the last move to RTR.

  std::array<DeviceTraffic, 8> devices;

  /// The calls that wait for a real card's firmware.
  [[nodiscard]] std::uint64_t slow_calls() const {
    return registrations + deregistrations + qp_creates + qp_modifies + qp_destroys +
           other_slow_calls;
  }

  /// The bytes posted in reads and writes on one device.
  [[nodiscard]] DeviceTraffic traffic(std::string_view device) const {
    for (const DeviceTraffic& entry : devices) {
      if (device == entry.name.data()) return entry;
    }
    return {};
  }
};

namespace detail {

/// The answer to a command, whether it came by a call or through the socket.
struct Reply {
  std::array<char, 512> error;  ///< Empty on success.
  Counters process;
  Counters thread;
};

using Entry = void(const char* line, Reply* reply);

inline Entry* entry() {
  static auto* const found = reinterpret_cast<Entry*>(::dlsym(RTLD_DEFAULT, "rocket_cards_run"));
  return found;
}

inline Reply checked(const Reply& reply) {
  if (reply.error[0] != '\0') throw std::runtime_error(reply.error.data());
  return reply;
}

inline Reply run(const std::string& line) {
  if (entry() == nullptr) throw std::runtime_error("librocket_cards.so is not preloaded");
  Reply reply{};
  entry()(line.c_str(), &reply);
  return checked(reply);
}

}  // namespace detail

[[nodiscard]] inline bool loaded() { return detail::entry() != nullptr; }

/// Carries out one command. Throws `std::runtime_error` if it is wrong or the library is absent.
inline void command(const std::string& line) { detail::run(line); }

/// Replaces the profiles with a list like that of `$ROCKET_CARD`.
inline void set_profiles(const std::string& list) { command("profiles " + list); }

[[nodiscard]] inline Counters counters() { return detail::run("counters").process; }
[[nodiscard]] inline Counters thread_counters() { return detail::run("counters").thread; }

/// While it lives, sees the payload of every SEND and WRITE as this process gives it to a card. A
/// payload that it changes is sent inline, and so must be short. It must make no verbs call.
class Tap {
 public:
  using OnPayload = std::function<void(std::string& payload)>;

  explicit Tap(OnPayload on_payload) : on_payload_(std::move(on_payload)) { install(&on_payload_); }
  Tap(const Tap&) = delete;
  Tap& operator=(const Tap&) = delete;
  ~Tap() { install(nullptr); }

 private:
  static void install(const OnPayload* on_payload) {
    reinterpret_cast<void (*)(const OnPayload*)>(::dlsym(RTLD_DEFAULT, "rocket_cards_tap"))(
        on_payload);
  }

  OnPayload on_payload_;
};

/// Another process, which was started with `ROCKET_CARD_CONTROL=path` and has since used verbs.
/// Each call returns once the command has been carried out, and throws as `command` does.
class Remote {
 public:
  explicit Remote(std::string path) : path_(std::move(path)) {}

  void command(const std::string& line) const { (void)run(line); }
  [[nodiscard]] Counters counters() const { return run("counters").process; }

 private:
  [[nodiscard]] detail::Reply run(const std::string& line) const {
    sockaddr_un address{.sun_family = AF_UNIX};
    path_.copy(address.sun_path, sizeof address.sun_path - 1);
    const std::string request = line + "\n";
    const timeval patience{.tv_sec = 60};
    detail::Reply reply{};
    const int fd = ::socket(AF_UNIX, SOCK_STREAM | SOCK_CLOEXEC, 0);
    const bool answered =
        ::setsockopt(fd, SOL_SOCKET, SO_RCVTIMEO, &patience, sizeof patience) == 0 &&
        ::connect(fd, reinterpret_cast<const sockaddr*>(&address), sizeof address) == 0 &&
        ::send(fd, request.data(), request.size(), MSG_NOSIGNAL) == std::ssize(request) &&
        TEMP_FAILURE_RETRY(::recv(fd, &reply, sizeof reply, MSG_WAITALL)) == sizeof reply;
    ::close(fd);
    if (!answered) throw std::runtime_error("no interposer answers at " + path_);
    return detail::checked(reply);
  }

  std::string path_;
};

}  // namespace rocket::cards
