// What the client commands share.

#include "rbmq/commands.h"

#include <fmt/core.h>

#include "base/text.h"
#include "rocketnet/log.h"

namespace rbmq::tool {

rocket::cli::Command as_client(rocket::cli::Command command, std::string& address,
                               Options& options) {
  command.arguments.insert(
      command.arguments.begin(),
      {"ADDR", "The broker's address", rocketnet::into(address, rocketnet::parse_text)});
  rocketbufs::add_settings(command.settings, options);
  std::erase_if(command.settings, [](const rocketnet::Setting& setting) {
    return setting.name == "threads" || setting.name == "cpu" || setting.name == "max-connections";
  });
  return command;
}

rocket::cli::Command as_client(rocket::cli::Command command, ClientArguments& args) {
  command.settings.push_back(
      {"reconnect-for", "TIME",
       "How long to wait for a lost broker; 0 for not at all (default 60s)",
       rocketnet::into(args.client.reconnect_for, rocketnet::parse_duration)});
  return as_client(std::move(command), args.address, args.options);
}

rocketnet::Settings for_stored_topics(rocketnet::Settings settings, ClientArguments& args) {
  for (rocketnet::Setting& setting : settings) {
    setting.assign = [&args, name = setting.name, assign = setting.assign](std::string_view text) {
      args.stored_flag = name;
      return assign(text);
    };
  }
  return settings;
}

Error needs_stored_topic(const ClientArguments& args) {
  using rocketnet::internal::printable;
  return {Errc::kInvalidArgument,
          fmt::format("--{} needs a stored topic, and {} is not one; create it with `rbmq topic "
                      "create {} {}`, at a broker that has --data-dir",
                      args.stored_flag, rocketnet::quote(args.topic), printable(args.address),
                      printable(args.topic))};
}

Duration give_up_after(const ClientArguments& args) {
  return std::max<Duration>(args.client.reconnect_for, std::chrono::seconds(5));
}

void log_outage(const std::optional<Error>& why) {
  if (!why) return rocketnet::log(rocketnet::LogLevel::kInfo, "reconnected");
  rocketnet::log(rocketnet::LogLevel::kWarning, std::string(why->message()) + "; reconnecting");
}

}  // namespace rbmq::tool
