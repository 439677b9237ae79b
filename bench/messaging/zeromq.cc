// ZeroMQ with no broker: PUSH to PULL, as its own throughput test has it. Nothing is dropped.

#include <zmq.h>

#include <climits>
#include <memory>

#include "messaging/program.h"

namespace {

using namespace rocket::bench;

void check(int status) {
  if (status < 0) give_up(std::string("ZeroMQ: ") + ::zmq_strerror(::zmq_errno()));
}

class Socket {
 public:
  Socket(int type, const Run& run) : socket_(::zmq_socket(context_.get(), type), ::zmq_close) {
    const auto high_water = static_cast<int>(std::min<std::size_t>(run.window_messages(), INT_MAX));
    const int timeout = std::chrono::milliseconds(kTimeout).count();
    for (const int option : {ZMQ_SNDHWM, ZMQ_RCVHWM}) set(option, high_water);
    for (const int option : {ZMQ_SNDTIMEO, ZMQ_RCVTIMEO, ZMQ_LINGER}) set(option, timeout);
  }

  [[nodiscard]] void* get() const { return socket_.get(); }

 private:
  void set(int option, int value) const {
    check(::zmq_setsockopt(get(), option, &value, sizeof value));
  }

  std::unique_ptr<void, int (*)(void*)> context_{::zmq_ctx_new(), ::zmq_ctx_term};
  std::unique_ptr<void, int (*)(void*)> socket_;
};

void publish(const Run& run, Source& source) {
  const Socket socket(ZMQ_PUSH, run);
  check(::zmq_connect(socket.get(), run.address.c_str()));
  while (!source.done()) {
    zmq_msg_t message;
    check(::zmq_msg_init_size(&message, run.stream.size));
    source.fill({static_cast<std::byte*>(::zmq_msg_data(&message)), run.stream.size});
    check(::zmq_msg_send(&message, socket.get(), 0));
  }
}

void subscribe(const Run& run, Sink& sink) {
  const Socket socket(ZMQ_PULL, run);
  check(::zmq_bind(socket.get(), run.address.c_str()));
  announce_ready(run.address);
  zmq_msg_t message;
  check(::zmq_msg_init(&message));
  while (!sink.done()) {
    check(::zmq_msg_recv(&message, socket.get(), 0));
    sink.take({static_cast<const std::byte*>(::zmq_msg_data(&message)), ::zmq_msg_size(&message)});
  }
  check(::zmq_msg_close(&message));
}

}  // namespace

int main(int argc, char** argv) {
  return run_program({.program = "bench_zeromq",
                      .summary = "Measure ZeroMQ; the subscriber listens",
                      .example_address = "tcp://127.0.0.1:7400",
                      .publish = publish,
                      .subscribe = subscribe},
                     argc, argv);
}
