// Start a store with `nessie serve --listen shm://demo`, then run this with that address.

#include <iostream>

#include "nessie/client.h"

int main(int argc, char** argv) {
  using rocketnet::must;  // Gives a result's value, or throws its error.
  nessie::Client store = must(nessie::Client::connect(argc > 1 ? argv[1] : "shm://demo"));

  must(store.transact([](nessie::Transaction& bank) {
    bank.put("alice", "100");
    bank.put("bob", "0");
  }));

  const auto pay = [](nessie::Transaction& bank) -> nessie::Result<std::int64_t> {
    const std::int64_t left = must(bank.increment("alice", -60));
    if (left < 0) return rocketnet::fail(nessie::Errc::kLimit, "too little money");
    return bank.increment("bob", 60);
  };
  std::cout << "bob has " << must(store.transact(pay)) << '\n';
  std::cout << (store.transact(pay) ? "paid again" : "refused") << '\n';
  std::cout << "alice has " << must(store.get("alice")) << '\n';
}
