// RabbitMQ, through rabbitmq-c: a transient queue for each subscriber, and no acknowledgements.

#include <amqp.h>
#include <amqp_tcp_socket.h>
#include <fmt/core.h>

#include <memory>

#include "common/secret.h"
#include "messaging/windowed.h"
#include "rocketnet/address.h"

namespace {

using namespace rocket::bench;

constexpr amqp_channel_t kChannel = 1;
constexpr timeval kSocketTimeout{.tv_sec = kTimeout.count(), .tv_usec = 0};

void check(int status) {
  if (status < 0) give_up(fmt::format("RabbitMQ: {}", ::amqp_error_string2(status)));
}

void check(const amqp_rpc_reply_t& reply) {
  if (reply.reply_type == AMQP_RESPONSE_LIBRARY_EXCEPTION) check(reply.library_error);
  if (reply.reply_type != AMQP_RESPONSE_NORMAL) give_up("RabbitMQ refused; see its log");
}

amqp_bytes_t as_amqp(std::string_view text) {
  return {.len = text.size(), .bytes = const_cast<char*>(text.data())};
}

class Client {
 public:
  Client(const Run& run, const std::string& topic, bool /*urgent*/) {
    const auto endpoint = must(rocketnet::parse_address(run.address)).front();
    amqp_socket_t* const socket = state() ? ::amqp_tcp_socket_new(state()) : nullptr;
    if (socket == nullptr) give_up("RabbitMQ: out of memory");
    check(
        ::amqp_socket_open_noblock(socket, endpoint.host.c_str(), endpoint.port, &kSocketTimeout));
    check(::amqp_set_rpc_timeout(state(), &kSocketTimeout));
    const std::string password = run_password();
    check(::amqp_login(state(), "/", 0, AMQP_DEFAULT_FRAME_SIZE, 0, AMQP_SASL_METHOD_PLAIN,
                       password.empty() ? "guest" : kUser,
                       password.empty() ? "guest" : password.c_str()));
    called(::amqp_channel_open(state(), kChannel));
    const amqp_bytes_t queue =
        called(::amqp_queue_declare(state(), kChannel, amqp_empty_bytes, /*passive=*/0,
                                    /*durable=*/0, /*exclusive=*/1, /*auto_delete=*/1,
                                    amqp_empty_table))
            ->queue;
    called(
        ::amqp_queue_bind(state(), kChannel, queue, exchange_, as_amqp(topic), amqp_empty_table));
    called(::amqp_basic_consume(state(), kChannel, queue, amqp_empty_bytes, /*no_local=*/0,
                                /*no_ack=*/1, /*exclusive=*/1, amqp_empty_table));
  }

  void prepare(const std::string& /*topic*/) {}

  void publish(const std::string& topic, Bytes message) {
    check(::amqp_basic_publish(state(), kChannel, exchange_, as_amqp(topic), 0, 0, nullptr,
                               as_amqp(rocketnet::text_of(message))));
  }

  /// The library gathers nothing.
  void push() {}

  /// A channel handles its commands in order.
  void finish() { called(::amqp_basic_qos(state(), kChannel, 0, 0, 0)); }

  template <class Take>
  void receive(Take take) {
    ::amqp_maybe_release_buffers(state());
    amqp_envelope_t envelope;
    check(::amqp_consume_message(state(), &envelope, &kSocketTimeout, 0));
    const std::unique_ptr<amqp_envelope_t, void (*)(amqp_envelope_t*)> owner(
        &envelope, ::amqp_destroy_envelope);
    take({static_cast<const std::byte*>(envelope.message.body.bytes), envelope.message.body.len});
  }

 private:
  [[nodiscard]] amqp_connection_state_t state() const { return state_.get(); }

  template <class Answer>
  Answer* called(Answer* answer) {
    check(::amqp_get_rpc_reply(state()));
    return answer;
  }

  std::unique_ptr<amqp_connection_state_t_, int (*)(amqp_connection_state_t)> state_{
      ::amqp_new_connection(), ::amqp_destroy_connection};
  amqp_bytes_t exchange_ = as_amqp("amq.direct");
};

}  // namespace

int main(int argc, char** argv) {
  return run_program(
      windowed_system<Client>("bench_rabbitmq", "Measure a RabbitMQ", "tcp://127.0.0.1:5672"), argc,
      argv);
}
