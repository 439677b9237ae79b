#pragma once

// Only what is not ours, so that editing a header of the suite does not rebuild every test.

#include <fmt/core.h>
#include <gtest/gtest.h>
#include <tl/expected.hpp>

#include <algorithm>
#include <atomic>
#include <chrono>
#include <functional>
#include <map>
#include <memory>
#include <mutex>
#include <optional>
#include <span>
#include <string>
#include <thread>
#include <vector>
