// Start a store with `nessie serve --listen shm://demo`, then run this with that address.

#include <iostream>
#include <map>

#include "nessie/client.h"

int main(int argc, char** argv) {
  using rocketnet::must;  // Gives a result's value, or throws its error.
  nessie::Client store = must(nessie::Client::connect(argc > 1 ? argv[1] : "shm://demo"));
  const nessie::Table readings = store.table("readings");

  const std::map<std::string, std::string> history{
      {"attic/08:00", "14"}, {"attic/09:00", "16"}, {"cellar/08:00", "9"}};
  must(readings.load_all(history));
  must(readings.put("attic/10:00", "19"));

  // The attic's latest two.
  for (const auto& found : readings.prefix("attic/", {.reverse = true, .limit = 2})) {
    const nessie::TableEntry entry = must(found);
    std::cout << entry.key << ' ' << entry.value << '\n';
  }

  const auto erased = readings.erase_range({.to = "attic/10:00", .prefix = "attic/"});
  std::cout << "erased " << must(erased) << '\n';
  must(store.drop_table("readings"));
}
