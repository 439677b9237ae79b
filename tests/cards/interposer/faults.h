#pragma once

// Faults of a whole device or process. An empty name means every device, and an unknown one throws
// `std::invalid_argument`.

#include <string>

namespace rocket::cards {

void break_connections();
void change_address();
void fail_device(const std::string& name);
void remove_device(const std::string& name);
void restore_device(const std::string& name);

}  // namespace rocket::cards
