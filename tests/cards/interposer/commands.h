#pragma once

// The text commands, and the ways in which they arrive.

#include <string>

#include "cards/cards.h"

namespace rocket::cards {

/// Reads the environment, the first time that it is called. That waits for a use of verbs or of a
/// command, so that the library does nothing in the shells and tools that inherit it.
void start();

[[nodiscard]] detail::Reply answer(const std::string& line);

/// Listens at `path` for the rest of the process's life.
void serve_commands(const std::string& path);

}  // namespace rocket::cards
