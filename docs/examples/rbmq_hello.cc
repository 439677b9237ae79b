// A broker, a subscriber and a publisher in one program.

#include <rocketbufs/rbmq.h>

#include <iostream>

using rocketnet::must;
using namespace std::chrono_literals;

int main() {
  auto broker = must(rbmq::Broker::start({.addresses = {"tcp://127.0.0.1:0"}}));
  const std::string address = broker.addresses().front();

  auto subscriber = must(rbmq::Subscriber::connect(address));
  must(subscriber.subscribe("greetings", [](const rbmq::Message& message) {
    std::cout << message.topic << ": " << message.text() << '\n';
  }));

  auto publisher = must(rbmq::Publisher::connect(address));
  must(publisher.publish("greetings", "hello"));
  must(publisher.flush(5s));
  must(broker.drain(5s));
}
