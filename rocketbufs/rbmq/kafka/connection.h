#pragma once

#include "rbmq/kafka/call.h"
#include "rbmq/kafka/refused_batches.h"
#include "server/stream_connection.h"

namespace rbmq::internal::kafka {

struct Route;

/// One of Kafka's clients. It takes their requests in order, and answers them in order. Only a
/// Produce may begin before the earlier ones are answered, and only if those are Produces too.
class Connection final : public rocketnet::internal::StreamConnection {
 public:
  /// `local_host` is the address at which the client has reached the broker.
  Connection(rocketnet::internal::StreamServer& server, Context& context, std::uint64_t id,
             rocketnet::internal::Fd socket, std::string peer, std::string local_host);

  /// What this client is to call a broker by. Its id is -1 if it is down or has no Kafka port.
  [[nodiscard]] BrokerAddress address_of(BrokerId broker) const;

  /// Sends `encoded` after its length, with `slices` in its `gaps`.
  void send_frame(Bytes encoded, std::span<const Codec::Gap> gaps = {},
                  std::span<const log::Slice> slices = {});
  /// Whether it has had the worker for so long that other connections should have their turn.
  [[nodiscard]] bool should_yield() const { return context_.worker.now() >= turn_ends_; }

  [[nodiscard]] RefusedBatches& refused_batches() { return refused_batches_; }

  // For fetches.
  using StreamConnection::output_is_short;
  using StreamConnection::output_room;
  using StreamConnection::reserve_output;
  /// If so, the connection is flushed once there is room.
  [[nodiscard]] bool must_wait_to_reply() { return output_is_full() && wait_for_output(false); }
  /// The leader of the first partition for which the last fetch had no room. It is only compared.
  const void* first_left_out = nullptr;

  // For SASL.
  /// With `bare_tokens`, the next frames are tokens and not requests.
  void begin_sasl(std::unique_ptr<SaslExchange> exchange, bool bare_tokens);
  [[nodiscard]] bool in_sasl() const { return sasl_ != nullptr; }
  /// Returns the token to answer with. Errors: kSaslAuthenticationFailed, kIllegalSaslState.
  [[nodiscard]] Outcome<std::string> take_token(Text token);

 private:
  void run_requests() override;
  [[nodiscard]] std::size_t expected_request_bytes() const override { return expected_bytes_; }
  [[nodiscard]] std::size_t protocol_bytes() const override { return 0; }
  void trim_protocol() override {}
  void on_drained() override {}
  void on_closing() override;

  // Each of these returns false if the connection has to wait, or is closing.
  [[nodiscard]] bool take_frame(Time now);
  [[nodiscard]] bool take_request(Bytes frame, Time now);
  [[nodiscard]] bool take_bare_token(Bytes frame);

  void answer_calls(Time now);
  [[nodiscard]] bool may_begin(const Route& route);
  [[nodiscard]] std::size_t max_frame_bytes(const Route* route) const;
  void offer_versions(std::int32_t correlation_id);
  /// Answers a request that cannot be read with `code` alone, and closes.
  void refuse_request(Bytes frame, Code code, std::string_view why);
  void set_timer(Time now);
  void wake_by(Time due, Time now);

  Context& context_;
  const std::string local_host_;
  std::size_t expected_bytes_ = 0;
  bool running_ = false;
  Time turn_ends_{};
  std::unique_ptr<SaslExchange> sasl_;
  bool bare_tokens_ = false;
  RefusedBatches refused_batches_;

  rocketnet::Timer timer_;
  Time timer_due_ = Time::max();
  rocketnet::internal::ByteBudget::Charge charge_;
  bool calls_overlap_ = false;  ///< The open ones are Produces.
  /// Oldest first. While `holds_request`, the last still borrows from the input.
  rocketnet::internal::Queue<std::unique_ptr<Call>> calls_;
};

}  // namespace rbmq::internal::kafka
