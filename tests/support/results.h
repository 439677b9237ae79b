#pragma once

#include <gtest/gtest.h>

#include <optional>
#include <string_view>

#include "rocketnet/result.h"

// To get at a value, use `rocketnet::must`: its exception fails the test with the error's message.

#define EXPECT_OK(result) EXPECT_TRUE(::rocket::test::succeeded(result))
#define ASSERT_OK(result) ASSERT_TRUE(::rocket::test::succeeded(result))

/// `EXPECT_ERROR(outcome, Errc::kDenied)`, or with a third argument that the message must contain.
/// The outcome is a `Result`, an `Error` or an optional one.
#define EXPECT_ERROR(...) EXPECT_TRUE(::rocket::test::failed_with(__VA_ARGS__))
#define ASSERT_ERROR(...) ASSERT_TRUE(::rocket::test::failed_with(__VA_ARGS__))

#define EXPECT_CONTAINS(text, part) EXPECT_TRUE(::rocket::test::contains(text, part))

namespace rocket::test {

testing::AssertionResult contains(std::string_view text, std::string_view part);

testing::AssertionResult failed_with(const std::optional<rocketnet::Error>& error,
                                     rocketnet::Errc code, std::string_view part = {});

template <class T>
testing::AssertionResult failed_with(const rocketnet::Result<T>& result, rocketnet::Errc code,
                                     std::string_view part = {}) {
  return failed_with(result ? std::nullopt : std::optional(result.error()), code, part);
}

template <class T>
testing::AssertionResult succeeded(const rocketnet::Result<T>& result) {
  if (result) return testing::AssertionSuccess();
  return testing::AssertionFailure() << result.error().message();
}

}  // namespace rocket::test
