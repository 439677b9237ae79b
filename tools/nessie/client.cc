#include "commands.h"

namespace nessie::tool {

cli::Argument store_argument(std::string& addresses) {
  return {"ADDR", "Any node, or several with commas between",
          rocketnet::into(addresses, rocketnet::parse_text)};
}

rocketnet::Setting table_setting(std::optional<std::string>& name) {
  return {"table", "NAME", "The ordered table that has the keys",
          rocketnet::into(name, rocketnet::parse_text)};
}

cli::Command as_client(cli::Command command, std::function<Result<void>(Client&)> action) {
  struct Store {
    std::string addresses;
    ClientOptions options;
  };
  const auto store = std::make_shared<Store>();
  command.arguments.insert(command.arguments.begin(), store_argument(store->addresses));
  add_settings(command.settings, store->options);
  command.run = [store, action = std::move(action)] {
    Client client = must(Client::connect(store->addresses, store->options));
    return action(client);
  };
  return command;
}

}  // namespace nessie::tool
