// etcd's own protocol, gRPC, since its JSON gateway would slow it. The few messages that this needs
// are encoded here, which spares the build gRPC's code generator.

#include <arpa/inet.h>
#include <netinet/tcp.h>
#include <nghttp2/nghttp2.h>
#include <sys/socket.h>

#include "base/system.h"
#include "nessie/ordered_stores.h"
#include "rocketnet/address.h"

namespace rocket::bench {
namespace {

void append_varint(std::string& message, std::uint64_t number) {
  for (; number >= 0x80; number >>= 7) message.push_back(static_cast<char>(number | 0x80));
  message.push_back(static_cast<char>(number));
}

void append_field(std::string& message, unsigned field, std::string_view bytes) {
  append_varint(message, field << 3 | 2);
  append_varint(message, bytes.size());
  message.append(bytes);
}

std::uint64_t take_varint(std::string_view& message) {
  std::uint64_t number = 0;
  for (unsigned shift = 0; !message.empty() && shift < 64; shift += 7) {
    const auto byte = static_cast<std::uint8_t>(message.front());
    message.remove_prefix(1);
    number |= std::uint64_t{byte & 0x7fU} << shift;
    if (byte < 0x80) return number;
  }
  give_up("etcd's reply is cut short");
}

/// Calls `visit` with the number and the bytes of each field that is no integer.
template <class Visit>
void for_each_field(std::string_view message, Visit visit) {
  while (!message.empty()) {
    const std::uint64_t tag = take_varint(message);
    const std::uint64_t number = take_varint(message);
    if (tag % 8 != 2) continue;
    visit(tag / 8, message.substr(0, number));
    message = message.substr(number);
  }
}

/// One connection, with one call at a time.
class GrpcChannel {
 public:
  explicit GrpcChannel(const std::string& place) {
    const auto endpoint = rocketnet::must(rocketnet::parse_address("tcp://" + place)).front();
    sockaddr_in address{
        .sin_family = AF_INET, .sin_port = htons(endpoint.port), .sin_addr = {}, .sin_zero = {}};
    const int on = 1;
    const timeval timeout{.tv_sec = kTimeout.count(), .tv_usec = 0};
    ::setsockopt(socket_.get(), IPPROTO_TCP, TCP_NODELAY, &on, sizeof on);
    ::setsockopt(socket_.get(), SOL_SOCKET, SO_RCVTIMEO, &timeout, sizeof timeout);
    if (::inet_pton(AF_INET, endpoint.host.c_str(), &address.sin_addr) != 1 ||
        ::connect(socket_.get(), reinterpret_cast<sockaddr*>(&address), sizeof address) != 0) {
      give_up("cannot connect to " + place + "; give etcd's IPv4 address and client port");
    }
    nghttp2_session_callbacks* callbacks = nullptr;
    ::nghttp2_session_callbacks_new(&callbacks);
    ::nghttp2_session_callbacks_set_on_data_chunk_recv_callback(callbacks, on_data);
    ::nghttp2_session_callbacks_set_on_stream_close_callback(callbacks, on_close);
    ::nghttp2_session_client_new(&session_, callbacks, this);
    ::nghttp2_session_callbacks_del(callbacks);
    const nghttp2_settings_entry window{NGHTTP2_SETTINGS_INITIAL_WINDOW_SIZE, 1 << 30};
    ::nghttp2_submit_settings(session_, 0, &window, 1);
    ::nghttp2_session_set_local_window_size(session_, 0, 0, 1 << 30);
  }
  GrpcChannel(const GrpcChannel&) = delete;
  GrpcChannel& operator=(const GrpcChannel&) = delete;
  ~GrpcChannel() { ::nghttp2_session_del(session_); }

  /// The reply lasts until the next call.
  std::string_view call(std::string_view path, std::string_view request) {
    const std::uint32_t length = htonl(static_cast<std::uint32_t>(request.size()));
    unsent_ =
        request_.assign(1, '\0').append(reinterpret_cast<const char*>(&length), 4).append(request);
    const std::array headers{header(":method", "POST"),
                             header(":scheme", "http"),
                             header(":path", path),
                             header(":authority", "etcd"),
                             header("content-type", "application/grpc"),
                             header("te", "trailers")};
    const nghttp2_data_provider body{{}, read_request};
    ::nghttp2_submit_request(session_, nullptr, headers.data(), headers.size(), &body, nullptr);
    reply_.clear();
    for (open_ = true; open_; receive()) send();
    if (reply_.size() < 5) give_up("etcd refused a call; see its log");
    return std::string_view(reply_).substr(5);
  }

 private:
  static nghttp2_nv header(std::string_view name, std::string_view value) {
    const auto bytes = [](std::string_view text) {
      return reinterpret_cast<std::uint8_t*>(const_cast<char*>(text.data()));
    };
    return {bytes(name), bytes(value), name.size(), value.size(), 0};
  }
  static ssize_t read_request(nghttp2_session* /*session*/, std::int32_t /*stream*/,
                              std::uint8_t* into, std::size_t room, std::uint32_t* flags,
                              nghttp2_data_source* /*source*/, void* self) {
    std::string_view& unsent = static_cast<GrpcChannel*>(self)->unsent_;
    const std::size_t bytes = unsent.copy(reinterpret_cast<char*>(into), room);
    unsent.remove_prefix(bytes);
    if (unsent.empty()) *flags |= NGHTTP2_DATA_FLAG_EOF;
    return static_cast<ssize_t>(bytes);
  }
  static int on_data(nghttp2_session* /*session*/, std::uint8_t /*flags*/, std::int32_t /*stream*/,
                     const std::uint8_t* data, std::size_t bytes, void* self) {
    static_cast<GrpcChannel*>(self)->reply_.append(reinterpret_cast<const char*>(data), bytes);
    return 0;
  }
  static int on_close(nghttp2_session* /*session*/, std::int32_t /*stream*/,
                      std::uint32_t /*error*/, void* self) {
    static_cast<GrpcChannel*>(self)->open_ = false;
    return 0;
  }

  void send() {
    output_.clear();
    const std::uint8_t* frame = nullptr;
    for (ssize_t bytes = 0; (bytes = ::nghttp2_session_mem_send(session_, &frame)) > 0;) {
      output_.append(reinterpret_cast<const char*>(frame), bytes);
    }
    if (!output_.empty() && ::send(socket_.get(), output_.data(), output_.size(), MSG_NOSIGNAL) !=
                                std::ssize(output_)) {
      give_up("etcd has hung up");
    }
  }
  void receive() {
    const ssize_t bytes = ::recv(socket_.get(), input_.data(), input_.size(), 0);
    if (bytes <= 0 || ::nghttp2_session_mem_recv(session_, input_.data(), bytes) < 0) {
      give_up("etcd has stopped answering");
    }
  }

  rocketnet::internal::Fd socket_{::socket(AF_INET, SOCK_STREAM | SOCK_CLOEXEC, 0)};
  nghttp2_session* session_ = nullptr;
  std::string request_;
  std::string_view unsent_;
  std::string output_;
  std::vector<std::uint8_t> input_ = std::vector<std::uint8_t>(256 * rocketnet::kKiB);
  std::string reply_;
  bool open_ = false;
};

/// The fields' numbers are those of etcd's rpc.proto and kv.proto.
class EtcdKeys final : public OrderedDriver {
 public:
  explicit EtcdKeys(const std::string& place) : channel_(place) {}

  std::string_view get(std::string_view key) override {
    message_.clear();
    append_field(message_, 1, key);
    std::string_view found;
    read([&](std::string_view /*key*/, std::string_view value) { found = value; });
    return found;
  }

  // Without a bound, etcd would count every later key.
  void scan(std::string_view from, std::string_view bound, std::size_t length,
            ScanCheck& check) override {
    message_.clear();
    append_field(message_, 1, from);
    append_field(message_, 2, bound);
    append_varint(message_, 3 << 3);
    append_varint(message_, length);
    read([&](std::string_view key, std::string_view value) { check.take(key, value); });
  }

  void put(std::string_view key, std::string_view value) override {
    channel_.call("/etcdserverpb.KV/Put", put_request(key, value));
  }

  void load(std::span<const OrderedEntry> entries, bool /*sorted*/) override {
    constexpr std::size_t kMaxPuts = 2048;  // etcd needs `--max-txn-ops` for so many.
    for (std::size_t first = 0; first < entries.size(); first += kMaxPuts) {
      std::string transaction;
      for (std::size_t i = first; i < std::min(first + kMaxPuts, entries.size()); ++i) {
        std::string operation;
        append_field(operation, 2, put_request(entries[i].key.text(), entries[i].value));
        append_field(transaction, 2, operation);
      }
      channel_.call("/etcdserverpb.KV/Txn", transaction);
    }
  }

 private:
  std::string_view put_request(std::string_view key, std::string_view value) {
    message_.clear();
    append_field(message_, 1, key);
    append_field(message_, 2, value);
    return message_;
  }

  template <class Visit>
  void read(Visit visit) {
    const std::string_view reply = channel_.call("/etcdserverpb.KV/Range", message_);
    for_each_field(reply, [&](std::uint64_t field, std::string_view pair) {
      if (field != 2) return;
      std::string_view key;
      std::string_view value;
      for_each_field(pair, [&](std::uint64_t part, std::string_view bytes) {
        (part == 1 ? key : value) = bytes;
      });
      visit(key, value);
    });
  }

  GrpcChannel channel_;
  std::string message_;
};

}  // namespace

std::unique_ptr<OrderedDriver> connect_to_etcd(const std::string& place) {
  return std::make_unique<EtcdKeys>(place);
}

}  // namespace rocket::bench
