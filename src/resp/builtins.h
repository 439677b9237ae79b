#pragma once

#include <span>
#include <string>
#include <vector>

#include "resp/command_table.h"

// The commands that every Redis port has.

namespace rocketnet::resp {

class Server;

/// Clients choose features by the server's version, so this is the Redis whose replies we give.
inline constexpr std::string_view kRedisVersion = "7.0.0";

[[nodiscard]] std::span<const Builtin> builtins();

// client_command.cc
void run_client(Connection& connection, Words words);
/// If `name` will not do, answers with an error and returns false.
[[nodiscard]] bool check_client_name(Connection& connection, std::string_view name);

// introspection.cc
void run_command(Connection& connection, Words words);
void run_config(Connection& connection, Words words);
[[nodiscard]] std::string info_text(const Server& server, Words wanted,
                                    std::vector<InfoSection> more);

struct Subcommand {
  std::string_view name;
  std::size_t min_words;
  std::size_t max_words;
  void (*run)(Connection&, Words);
};

/// Runs the one that the second word names. HELP lists them.
void run_subcommand(Connection& connection, Words words, std::span<const Subcommand> choices);

}  // namespace rocketnet::resp
