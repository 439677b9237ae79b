// Start a store with `nessie serve --listen shm://demo`, then run this with that address.

#include <iostream>

#include "nessie/client.h"

int main(int argc, char** argv) {
  using rocketnet::must;  // Gives a result's value, or throws its error.
  nessie::Client store = must(nessie::Client::connect(argc > 1 ? argv[1] : "shm://demo"));

  const nessie::Version version = must(store.put("greeting", "hello"));
  must(store.put_if_version("greeting", "hello, world", version));
  std::cout << must(store.get("greeting")) << '\n';
  std::cout << "visit " << must(store.increment("visits")) << '\n';
}
